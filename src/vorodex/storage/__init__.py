"""Named arrays on disk, with checksums and atomic commits. docs/storage.md describes the format."""

from vorodex.storage.commit import Commit, load, save
from vorodex.storage.errors import StorageError
from vorodex.storage.folder import check_destination
from vorodex.storage.manifest import is_in as holds_index

__all__ = ["Commit", "StorageError", "check_destination", "holds_index", "load", "save"]
