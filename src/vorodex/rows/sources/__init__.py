"""Rows wherever users keep them. `open_source` is the one reader, for Python and for the command line."""

from vorodex.rows.sources.base import Kept, Part, Source
from vorodex.rows.sources.opening import as_array, open_source
from vorodex.rows.sources.values import is_columnar

__all__ = ["Kept", "Part", "Source", "as_array", "is_columnar", "open_source"]
