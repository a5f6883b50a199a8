"""Rows wherever users keep them. `open_source` is the one reader, for Python and for the command line."""

from vorodex.rows.sources.base import Kept, Part, Source
from vorodex.rows.sources.opening import as_array, open_source, opened_if_named

__all__ = ["Kept", "Part", "Source", "as_array", "open_source", "opened_if_named"]
