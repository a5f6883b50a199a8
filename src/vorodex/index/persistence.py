"""A snapshot as named arrays and JSON, and back. docs/storage.md describes the names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vorodex.index import changes
from vorodex.index.base import Base, Fitted
from vorodex.index.effort import EVERY_ROW, Dials
from vorodex.index.partition import Learnt, Partition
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
    shared, frame = snapshot.generation, snapshot.generation.frame
    arrays = {name: array for name, array in shared.base._asdict().items() if array is not None and name != "ids"}
    if shared.stored_ids is None:
        shared.stored_ids = _ids_to_arrays(shared.base.ids)
    arrays |= shared.stored_ids | {"origin": frame.origin, "centre": frame.centre, "all_crowds": snapshot.crowds}
    arrays |= shared.partition.learnt._asdict() if shared.partition else {}
    arrays |= {
        name: array for name, array in (("given", shared.given), ("tuning", snapshot.tuning)) if array is not None
    }
    arrays["removed"] = np.flatnonzero(~snapshot.is_live(np.arange(snapshot.count * bool(snapshot.removed)))).astype(
        "i4"
    )
    pieces = _tail_pieces(snapshot)
    for number, piece in enumerate(pieces):
        arrays |= {f"tail.{number}.{name}": array for name, array in piece.arrays.items()}
    meta = {
        "index_format": FORMAT,
        "settings": shared.settings._asdict(),
        "scale": frame.scale,
        "fitted": shared.fitted._asdict(),
        "next_id": snapshot.next_id,
        "tail_pieces": len(pieces),
        "listed": snapshot.listed,
        "tail_error": snapshot.tail_error,
        "calibrated_after": snapshot.calibration.changes,
        "levels": [
            [*level, *(() if dials == EVERY_ROW else dials)]
            for level, dials in dict(snapshot.calibration.levels).items()
        ],
        "attribute_rows": snapshot.attributes and [piece.count for piece in snapshot.attributes.pieces],
    }
    if snapshot.attributes:
        arrays["attribute_schema"] = np.frombuffer(snapshot.attributes.schema.serialize(), np.uint8)
        arrays |= {f"attributes.{number}": piece.to_bytes() for number, piece in enumerate(snapshot.attributes.pieces)}
    return meta, arrays


def _tail_pieces(snapshot: Snapshot) -> list[TailPiece]:
    """The earlier pieces and a new one, which takes in those that are no larger or had rows still unlisted."""
    pieces, stop = list(snapshot.generation.saved_tail), snapshot.count - snapshot.split
    listed = max(snapshot.listed - snapshot.split, 0)
    while pieces and (
        pieces[-1].stop > stop or pieces[-1].start + len(pieces[-1].arrays["lists"]) < min(listed, pieces[-1].stop)
    ):
        pieces.pop()
    for end in (listed, stop):  # the few unlisted rows go in a piece of their own
        start = pieces[-1].stop if pieces else 0
        while (
            start < end
            and pieces
            and start - pieces[-1].start <= end - start
            and (end == listed or pieces[-1].start >= listed)
        ):
            start = pieces.pop().start
        if start < end:
            tail = snapshot.tail
            arrays = {
                "originals": tail.originals[start:end],
                "lists": tail.numbers[start : min(end, max(listed, start))],
            }
            pieces.append(TailPiece(start, end, arrays | _ids_to_arrays(tail.ids[start:end])))
    snapshot.generation.saved_tail = pieces
    return pieces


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
    base = Base(**{name: arrays.get(name) for name in Base._fields} | {"ids": _ids_from_arrays(arrays)})  # type: ignore[arg-type]
    learnt = Learnt(*(arrays[name] for name in Learnt._fields)) if "centroids" in arrays else None
    pieces, start = [], 0
    for prefix in (f"tail.{number}." for number in range(meta["tail_pieces"])):
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        pieces.append(TailPiece(start, start := start + len(own["originals"]), own))
    check_shapes(
        settings, frame, base, learnt, [piece.arrays for piece in pieces], arrays["all_crowds"], meta["listed"]
    )

    partition = learnt and Partition(learnt, frame, settings.metric == "ip")
    shared = Generation(settings, frame, base, partition, Fitted(**meta["fitted"]), arrays.get("given"), verifier)
    shared.saved_tail = pieces
    shared.stored_ids = {name: arrays[name] for name in ("ids", "id_text", "id_ends") if name in arrays}
    snapshot = changes.with_room(changes.first_snapshot(shared, meta["next_id"]), start)
    for piece in pieces:
        snapshot = changes.with_rows(snapshot, piece.arrays["originals"], _ids_from_arrays(piece.arrays), threads)
        snapshot.tail.numbers[piece.start :][: len(piece.arrays["lists"])] = piece.arrays["lists"]
    snapshot = changes.entered(replace(snapshot, crowds=arrays["all_crowds"]), meta["listed"], threads)
    levels = {(k, recall): Dials(*dials) if dials else EVERY_ROW for k, recall, *dials in meta["levels"]}
    return replace(
        changes.without_rows(snapshot, arrays["removed"]),
        attributes=meta["attribute_rows"] and _attributes(meta["attribute_rows"], arrays, verify),
        tuning=arrays.get("tuning"),
        tail_error=meta["tail_error"],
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
