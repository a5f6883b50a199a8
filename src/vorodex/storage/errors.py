"""The error that storage raises."""


class StorageError(Exception):
    """A saved index is damaged, too new or not an index at all, or saving there would destroy something."""
