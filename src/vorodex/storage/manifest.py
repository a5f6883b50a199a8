"""The small JSON file that says which array files make up the current commit."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from vorodex.storage import disk
from vorodex.storage.arrayfile import Layout
from vorodex.storage.errors import StorageError

NAME = "manifest.json"
VERSION = 1
MAGIC = b'{"format": "vorodex",'
MAX_BYTES = 16 << 20


class NewerFormatError(StorageError):
    """The manifest was written by a later release."""


@dataclass(frozen=True)
class Manifest:
    id: str
    meta: dict[str, Any]
    arrays: dict[str, Layout]

    def encode(self) -> bytes:
        commit = asdict(self)
        document = {"format": "vorodex", "version": VERSION, "checksum": _checksum(commit), "commit": commit}
        text = json.dumps(document).encode()
        if len(text) > MAX_BYTES:
            raise ValueError(f"the metadata takes {len(text):,} bytes; at most {MAX_BYTES:,} can be stored")
        return text


def is_in(folder: Path) -> bool:
    """Whether the folder has a manifest of ours, whole or not."""
    return (folder / NAME).is_file() and _text(folder).startswith(MAGIC)


def read(folder: Path) -> Manifest:
    path = folder / NAME
    if not path.is_file():
        raise StorageError(f"{folder} is not a Vorodex index: an index is a folder that holds a {NAME}")
    text = _text(folder)
    if not MAGIC.startswith(text[: len(MAGIC)]):
        raise StorageError(f"{folder} is not a Vorodex index, or the start of its {NAME} is damaged")
    try:
        document = json.loads(text)
        if (version := document["version"]) > VERSION:
            raise NewerFormatError(
                f"{folder} has the newer format version {version}, and this release reads {VERSION}: upgrade Vorodex"
            )
        commit = document["commit"]
        if version != VERSION or _checksum(commit) != document["checksum"]:
            raise StorageError(f"{path} is damaged: it fails its checksum")
        arrays = {name: Layout(it["file"], it["dtype"], tuple(it["shape"])) for name, it in commit["arrays"].items()}
        return Manifest(commit["id"], commit["meta"], arrays)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} is truncated or damaged: {error}") from error


def _text(folder: Path) -> bytes:
    path = folder / NAME
    if path.stat().st_size > MAX_BYTES:
        raise StorageError(f"{path} is damaged or not Vorodex's: it is far too large for a manifest")
    return disk.patiently(path.read_bytes)


def _checksum(commit: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(json.dumps(commit).encode())
