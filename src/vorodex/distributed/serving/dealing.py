"""The tasks of a build: they sample the rows, train the atlas, and deal each row to its shard."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
from xxhash import xxh3_64_intdigest

from vorodex.distributed.runtime import BAD_INPUT, results
from vorodex.distributed.serving.atlas import ROWS_PER_CENTROID, Atlas, centroid_count
from vorodex.distributed.shares import Scattered, Share, lots
from vorodex.index.attributes import Attributes, as_table, conformed
from vorodex.index.ids import as_ids, refuse_repeats
from vorodex.rows.frame import Frame
from vorodex.threads import available_threads

SHARE_BYTES = 256 << 20  # that one task holds
SAMPLED_ROWS = 1 << 16  # read at a time


class Hand(NamedTuple):
    """Rows for one shard."""

    x: np.ndarray
    ids: np.ndarray
    table: pa.Table | None
    audited: np.ndarray | None = None  # ids, wherever their rows go, among which this shard looks for repeats

    def only(self, rows: np.ndarray) -> "Hand":
        table = self.table.take(rows) if self.table is not None and self.table.num_columns else None
        return Hand(self.x[rows], self.ids[rows], table)


def keys_of(ids: np.ndarray) -> np.ndarray:
    """Whole numbers as they are, and a hash of each string."""
    if ids.dtype != object:
        return ids
    return np.array([xxh3_64_intdigest(name.encode()) >> 1 for name in ids.tolist()], np.int64)


def widest(schemas: Iterable[pa.Schema]) -> pa.Schema:
    widest = pa.schema([])
    for schema in schemas:
        widest = Attributes(widest, ()).widened(schema)
    return widest


def joined(hands: Sequence[Hand]) -> tuple[np.ndarray, np.ndarray, pa.Table | None]:
    if audited := [hand.audited for hand in hands if hand.audited is not None]:
        if len(audited) < len(hands):
            raise ValueError("only some of the files have ids")
        if len({ids.dtype for ids in audited}) > 1:
            raise TypeError("the ids are whole numbers in some of the files, and strings in others")
        refuse_repeats(np.concatenate(audited))
    schema = widest(hand.table.schema for hand in hands if hand.table is not None)
    tables = (as_table({}, len(hand.ids)) if hand.table is None else hand.table for hand in hands)
    table = pa.concat_tables([conformed(table, schema) for table in tables]) if schema.names else None
    return np.concatenate([hand.x for hand in hands]), np.concatenate([hand.ids for hand in hands]), table


def dealt(
    rows: Scattered, ids: np.ndarray | None, table: pa.Table | None, shards: int, metric: str, seed: int
) -> tuple[Any, list[list[Any]]]:
    """References to the atlas, and to the hands of each shard."""
    cpus = int(ray.cluster_resources().get("CPU", 1))
    by_size = -(-rows.rows * rows.dim * rows.dtype.itemsize // SHARE_BYTES)
    # No finer than the files or the CPUs: most formats must be read from the start to reach a share.
    count = min(max(by_size, min(cpus, shards)), max(len(rows.parts), cpus), rows.rows)
    shares, centroids = rows.divided([1] * count), centroid_count(rows.rows, shards)
    chance = ROWS_PER_CENTROID * centroids / rows.rows
    (samples,) = _stage(_sample, 1, [(share, chance, metric, seed) for share in shares])
    ((atlas,),) = _stage(_train, 1, [(centroids, shards, metric, seed, *samples)])

    def given(share: Share) -> tuple[Any, Any]:
        own = range(share.first, share.first + share.rows)
        return None if ids is None else ids[own.start : own.stop], None if table is None else table.take(np.array(own))

    texts = set()
    if rows.decimal_mark and table is None:
        texts = _texts(results(_stage(_schema, 1, [(share,) for share in shares])[0]))
    return atlas, _stage(_deal, shards, [(share, atlas, texts, *given(share)) for share in shares])


def _schema(share: Share) -> list[pa.Schema]:
    table = share.opened().attributes
    return [pa.schema([]) if table is None else table.schema]


def _texts(schemas: list[pa.Schema]) -> set[str]:
    """The columns of CSV files that must stay text in all shares, since they read as unlike types in some."""
    texts = set()
    for name in {name for schema in schemas for name in schema.names}:
        try:
            widest(pa.schema([schema.field(name)]) for schema in schemas if name in schema.names)
        except TypeError:
            texts.add(name)
    return texts


def _stage(work: Callable[..., Sequence[Any]], outputs: int, calls: list[tuple[Any, ...]]) -> list[list[Any]]:
    """For each of the outputs of `work`, a reference to it from each call. Bad input is raised here, once."""
    faults, *refs = zip(
        *(_run.options(num_returns=1 + outputs).remote(work, outputs, *it) for it in calls), strict=True
    )
    for fault in filter(None, results(list(faults))):
        raise fault
    return [list(own) for own in refs]


@ray.remote
def _run(work: Callable[..., Sequence[Any]], outputs: int, *arguments: Any) -> tuple[Any, ...]:
    try:
        return None, *work(*arguments)
    except BAD_INPUT as fault:
        return fault, *[None] * outputs


def _sample(share: Share, chance: float, metric: str, seed: int) -> list[np.ndarray]:
    chosen, start, taken = lots(seed, share) < chance, 0, []
    for piece in share.opened().pieces(SAMPLED_ROWS):
        Frame.around(piece, metric).survey(piece, 1, first=share.first + start)
        taken.append(piece[chosen[start : start + len(piece)]])
        start += len(piece)
    return [np.concatenate(taken)]


def _train(count: int, shards: int, metric: str, seed: int, *samples: np.ndarray) -> list[Atlas]:
    """On all threads of its node, since everything else waits for it."""
    return [Atlas.trained(np.concatenate(samples), count, shards, metric, seed, available_threads())]


def _deal(share: Share, atlas: Atlas, texts: set[str], ids: np.ndarray | None, table: pa.Table | None) -> list[Hand]:
    source = share.opened()
    source.kept = source.kept._replace(texts=texts)
    x, ids = source.matrix(), source.ids if ids is None else ids
    table = source.attributes if table is None else table
    atlas.check(x, 1, first=share.first)
    names = np.arange(len(x)) + share.first if ids is None else as_ids(ids)
    whole, homes = Hand(x, names, None if table is None else as_table(table, len(x))), atlas.homes_of(x, 1)
    hands = [whole.only(np.flatnonzero(homes == shard)) for shard in range(atlas.shards)]
    if ids is not None:
        auditors = keys_of(names) % atlas.shards
        hands = [hand._replace(audited=names[auditors == shard]) for shard, hand in enumerate(hands)]
    return hands
