"""The tasks of a build: they sample the rows, train the atlas, and deal each row to its shard."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
from xxhash import xxh3_64_intdigest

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
    count = min(max(-(-rows.rows * rows.dim * rows.dtype.itemsize // SHARE_BYTES), min(cpus, shards)), rows.rows)
    shares, centroids = rows.divided([1] * count), centroid_count(rows.rows, shards)
    samples = [_sample.remote(share, ROWS_PER_CENTROID * centroids / rows.rows, metric, seed) for share in shares]
    atlas, hands = _train.remote(centroids, shards, metric, seed, *samples), []
    for share in shares:
        own = np.arange(share.first, share.first + share.rows) if ids is not None or table is not None else None
        given = None if ids is None else ids[own], None if table is None else table.take(own)
        refs = _deal.options(num_returns=shards).remote(share, atlas, *given)
        hands.append(refs if shards > 1 else [refs])
    return atlas, [list(own) for own in zip(*hands, strict=True)]


@ray.remote
def _sample(share: Share, chance: float, metric: str, seed: int) -> np.ndarray:
    chosen, start, taken = lots(seed, share) < chance, 0, []
    for piece in share.opened().pieces(SAMPLED_ROWS):
        Frame.plain(share.dim, metric == "cosine").survey(piece, 1, first=share.first + start)
        taken.append(piece[chosen[start : start + len(piece)]])
        start += len(piece)
    return np.concatenate(taken)


@ray.remote
def _train(count: int, shards: int, metric: str, seed: int, *samples: np.ndarray) -> Atlas:
    """On all threads of its node, since everything else waits for it."""
    return Atlas.trained(np.concatenate(samples), count, shards, metric, seed, available_threads())


@ray.remote
def _deal(share: Share, atlas: Atlas, ids: np.ndarray | None, table: pa.Table | None) -> Any:
    source = share.opened()
    x, ids = source.matrix(), source.ids if ids is None else ids
    table = source.attributes if table is None else table
    atlas.check(x, 1, first=share.first)
    names = np.arange(len(x)) + share.first if ids is None else as_ids(ids)
    whole, homes = Hand(x, names, None if table is None else as_table(table, len(x))), atlas.homes_of(x, 1)
    hands = [whole.only(np.flatnonzero(homes == shard)) for shard in range(atlas.shards)]
    if ids is not None:
        auditors = keys_of(names) % atlas.shards
        hands = [hand._replace(audited=names[auditors == shard]) for shard, hand in enumerate(hands)]
    return tuple(hands) if atlas.shards > 1 else hands[0]
