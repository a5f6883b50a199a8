"""Rows wherever users keep them. `open_source` is the one reader, for Python and for the command line."""

from vorodex.rows.sources.base import Part, Source
from vorodex.rows.sources.opening import as_array, open_source

__all__ = ["Part", "Source", "as_array", "open_source"]
