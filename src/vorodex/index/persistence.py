"""A snapshot as named arrays and JSON, and back. docs/storage.md describes the names."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vorodex.index import changes
from vorodex.index.base import Base, Fitted
from vorodex.index.codebooks import Codebooks
from vorodex.index.effort import EVERY_ROW, Dials
from vorodex.index.partition import Learnt, Partition
from vorodex.index.quantiser import Quantiser
from vorodex.index.settings import Settings
from vorodex.index.shapes import check_shapes
from vorodex.index.snapshot import Calibration, Generation, Snapshot
from vorodex.index.verification import LAZY, Verifier
from vorodex.rows.frame import Frame
from vorodex.storage import Commit, StorageError

FORMAT = 1


class TailPiece(NamedTuple):
    """Added rows that were saved together, and so need not be written again."""

    start: int
    stop: int
    arrays: dict[str, np.ndarray]


def describe(snapshot: Snapshot) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """An array that has not changed since the last call, or since loading, is the same object: storage goes by that."""
    shared, frame, attributes = snapshot.generation, snapshot.generation.frame, snapshot.attributes
    if shared.stored_ids is None:
        shared.stored_ids = _ids_to_arrays(shared.base.ids)
    arrays: dict[str, Any] = shared.base._asdict() | {"ids": None} | shared.stored_ids
    arrays |= shared.partition.learnt._asdict() if shared.partition else {}
    if shared.quantiser:
        arrays |= shared.quantiser.books._asdict() | {"retired": shared.quantiser.retired}
    arrays |= {"origin": frame.origin, "centre": frame.centre, "all_crowds": snapshot.crowds}
    arrays |= {"given": shared.given, "tuning": snapshot.tuning}
    if snapshot.removed:
        arrays["removed"] = np.flatnonzero(~snapshot.is_live(np.arange(snapshot.count))).astype(np.int32)
    pieces = _tail_pieces(snapshot)
    for number, piece in enumerate(pieces):
        arrays |= {f"tail.{number}.{name}": array for name, array in piece.arrays.items()}
    if attributes:
        arrays["attribute_schema"] = np.frombuffer(attributes.schema.serialize(), np.uint8)
        arrays |= {f"attributes.{number}": piece.to_bytes() for number, piece in enumerate(attributes.pieces)}
    levels = dict(snapshot.calibration.levels)  # a search may be adding one
    meta = {
        "index_format": FORMAT,
        "settings": shared.settings._asdict(),
        "scale": frame.scale,
        "fitted": shared.fitted._asdict(),
        "next_id": snapshot.next_id,
        "tail_pieces": len(pieces),
        "listed": snapshot.listed,
        "tail_error": snapshot.tail_error,
        "code_excess": snapshot.code_excess,
        "calibrated_after": snapshot.calibration.wear,
        "levels": [[*level, *(() if dials == EVERY_ROW else dials)] for level, dials in levels.items()],
        "attribute_rows": attributes and [piece.count for piece in attributes.pieces],
    }
    return meta, {name: array for name, array in arrays.items() if array is not None}


def _tail_pieces(snapshot: Snapshot) -> list[TailPiece]:
    """The listed rows in pieces of falling size, then the few unlisted ones, which each save writes again."""
    tail, pieces = snapshot.tail, list(snapshot.generation.saved_tail)
    listed, count = max(snapshot.listed - snapshot.split, 0), snapshot.count - snapshot.split

    def piece(start: int, stop: int) -> TailPiece:
        arrays = {"originals": tail.originals[start:stop]} | _ids_to_arrays(tail.ids[start:stop])
        return TailPiece(start, stop, arrays | ({"lists": tail.numbers[start:stop]} if stop <= listed else {}))

    start = pieces[-1].stop if pieces else 0
    if start < listed:
        while pieces and start - pieces[-1].start <= listed - start:  # so that files stay few
            start = pieces.pop().start
        pieces.append(piece(start, listed))
    snapshot.generation.saved_tail = pieces
    return [*pieces, piece(listed, count)] if listed < count else pieces


def _ids_to_arrays(ids: np.ndarray) -> dict[str, np.ndarray]:
    if ids.dtype != object:
        return {"ids": ids}
    ends = np.cumsum(np.fromiter(map(len, ids), np.int64, len(ids)))
    return {"id_text": np.frombuffer("".join(ids).encode(), np.uint8), "id_ends": ends}


def _ids_from_arrays(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    if "ids" in arrays:
        return arrays["ids"]
    text, ends = arrays["id_text"].tobytes().decode(), arrays["id_ends"].tolist()
    return np.array([text[start:stop] for start, stop in zip([0, *ends], ends, strict=False)], object)


def load(commit: Commit, threads: int) -> Snapshot:
    """Checks all but the largest arrays, which are checked as they are used."""
    version = commit.meta.get("index_format")
    if version != FORMAT:
        newer = isinstance(version, int) and version > FORMAT
        cause = f"has index format {version}, newer than this release reads: upgrade" if newer else "is not an index"
        if "sharded_format" in commit.meta:
            cause = "is a sharded index: open it with vorodex.distributed.ShardedIndex.load"
        raise StorageError(f"{commit.path} {cause}")
    for name in commit.arrays:
        if name not in LAZY and not name.startswith("attributes."):
            commit.verify(name)
    try:
        return restore(commit.meta, commit.arrays, threads, Verifier(commit), commit.verify)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise StorageError(f"{commit.path} is damaged: its parts do not fit together ({error})") from error


def restore(
    meta: dict[str, Any],
    arrays: Mapping[str, np.ndarray],
    threads: int,
    verifier: Verifier | None = None,
    verify: Callable[[str], None] = lambda name: None,
) -> Snapshot:
    settings = Settings(**meta["settings"])
    frame = Frame(arrays["origin"], meta["scale"], settings.metric == "cosine", arrays["centre"])
    stored: dict[str, Any] = {name: arrays.get(name) for name in Base._fields} | {"ids": _ids_from_arrays(arrays)}
    base, removed = Base(**stored), arrays.get("removed", np.empty(0, np.int32))
    learnt = Learnt(*(arrays[name] for name in Learnt._fields)) if "centroids" in arrays else None
    books = Codebooks(*(arrays[name] for name in Codebooks._fields)) if "codewords" in arrays else None
    pieces, start = [], 0
    for prefix in (f"tail.{number}." for number in range(meta["tail_pieces"])):
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        pieces.append(TailPiece(start, start := start + len(own["originals"]), own))
    tail = [piece.arrays for piece in pieces]
    check_shapes(
        settings,
        frame,
        base,
        learnt,
        books and (books, arrays["retired"]),
        tail,
        arrays["all_crowds"],
        removed,
        meta["listed"],
    )

    partition = learnt and Partition(learnt, frame, settings.metric == "ip")
    quantiser = Quantiser(books, partition, arrays["retired"], settings.metric) if books and partition else None
    fitted = Fitted(**meta["fitted"])
    shared = Generation(settings, frame, base, partition, fitted, quantiser, arrays.get("given"), verifier)
    shared.saved_tail = [piece for piece in pieces if "lists" in piece.arrays]
    shared.stored_ids = {name: arrays[name] for name in ("ids", "id_text", "id_ends") if name in arrays}
    snapshot = changes.with_room(changes.first_snapshot(shared, meta["next_id"]), start)
    for piece in pieces:
        snapshot = changes.with_rows(snapshot, piece.arrays["originals"], _ids_from_arrays(piece.arrays), threads)
        snapshot.tail.numbers[piece.start : piece.stop] = piece.arrays.get("lists", 0)
    snapshot = changes.entered(snapshot.but(crowds=arrays["all_crowds"]), meta["listed"], threads)
    levels = {(k, recall): Dials(*dials) if dials else EVERY_ROW for k, recall, *dials in meta["levels"]}
    return changes.without_rows(snapshot, removed).but(
        attributes=meta["attribute_rows"] and _attributes(meta["attribute_rows"], arrays, verify),
        tuning=arrays.get("tuning"),
        tail_error=meta["tail_error"],
        code_excess=meta["code_excess"],
        calibration=Calibration(meta["calibrated_after"], levels),
    )


def _attributes(counts: list[int], arrays: Mapping[str, np.ndarray], verify: Callable[[str], None]) -> Any:
    import pyarrow as pa

    from vorodex.index.attributes import Attributes, Piece

    names = [f"attributes.{number}" for number in range(len(counts))]
    pieces = (
        Piece.from_bytes(count, arrays[name], partial(verify, name)) for name, count in zip(names, counts, strict=True)
    )
    return Attributes(pa.ipc.read_schema(pa.py_buffer(arrays["attribute_schema"])), tuple(pieces))
