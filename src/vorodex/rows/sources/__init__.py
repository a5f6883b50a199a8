"""Rows wherever users keep them. `open_source` is the one reader, for Python and for the command line."""

from vorodex.rows.sources.base import Part, Source
from vorodex.rows.sources.opening import open_source

__all__ = ["Part", "Source", "open_source"]
