"""Turning rows into the records of `kind="pq"`, and back."""

import math
from collections.abc import Callable

import numpy as np

from vorodex.index import projection
from vorodex.index.codebooks import TRAINING_ROWS, Codebooks, learn_codebooks
from vorodex.index.partition import Partition
from vorodex.index.parts import centroid_rows
from vorodex.kernels.floats import padded
from vorodex.kernels.quantised import (
    GAIN_BITS,
    GAIN_MASK,
    RECORD_HEADER,
    Decoder,
    decode_records,
    write_records,
)
from vorodex.kernels.rows import Rows
from vorodex.rows.frame import Frame, picked, to_floats
from vorodex.simd.memory import aligned
from vorodex.threads import spread


class Quantiser:
    """A row's anchor is the centroid of its first list. It stays when the list goes, so no row is ever coded twice."""

    def __init__(self, books: Codebooks, partition: Partition, retired: np.ndarray, metric: str) -> None:
        self.books, self.retired, self.frame = books, retired, partition.frame
        self.anchors = np.concatenate([partition.stored, retired]) if len(retired) else partition.stored
        slices, length, _ = books.codewords.shape
        self.record_bytes = RECORD_HEADER + slices
        squares = np.einsum("slc,slc->sc", books.codewords, books.codewords, dtype=np.float32)
        inverse = projection.interleaved(projection.levels_of(books.rotation).T)
        self.decoder = Decoder(
            anchors=centroid_rows(self.anchors, self.frame),
            rotation=projection.as_matrix(books.rotation, books.rotation_steps),
            inverse=projection.as_matrix(inverse, np.ones(16 * len(inverse), np.float32)),
            codewords=books.codewords,
            steps=books.codeword_steps,
            halves=squares * np.square(books.codeword_steps)[:, None] / 2,
            heaviest=(np.abs(books.codewords, dtype=np.float32).sum(axis=1) * books.codeword_steps[:, None]).max(),
            gains=books.gains,
            slices=slices,
            length=length,
            centre=self.frame.centre * (metric == "l2"),
            unit=metric == "cosine",
            by_product=metric == "ip",
        )

    def encode(
        self,
        rows: Rows,
        anchors: np.ndarray,
        threads: int,
        out: np.ndarray | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> tuple[np.ndarray, float]:
        """The records, and the mean squared error of one as a share of its squared residual."""
        errors: list[float] = []
        records = aligned((rows.count, self.record_bytes), np.uint8) if out is None else out
        anchors = np.ascontiguousarray(anchors, np.int32)

        def work(start: int, stop: int) -> None:
            errors.append(write_records(self.decoder, rows, anchors, start, stop, records))
            advance((stop - start) / rows.count)

        spread(work, rows.count, self._piece, threads)
        return records, math.fsum(errors) / max(rows.count, 1)

    def decode(self, records: np.ndarray, threads: int) -> np.ndarray:
        """The rows as a flat index would store them: float32, less the origin."""
        dim, given = len(self.frame.origin), Frame.plain(self.record_bytes).rows(records)
        rows = aligned((len(records), padded(dim)), np.float32)
        spread(
            lambda start, stop: decode_records(self.decoder, given, start, stop, rows), len(rows), self._piece, threads
        )
        return np.asarray(rows[:, :dim] / np.float32(self.frame.scale))

    def gains_of(self, records: np.ndarray) -> np.ndarray:
        return np.asarray(self.books.gains[labels_of(records) & GAIN_MASK])

    def misfits(self, rows: Rows, records: np.ndarray, threads: int) -> np.ndarray:
        """The places of rows that cannot be the ones coded in these records. Another CPU may break a tie otherwise."""
        again = self.encode(rows, anchors_of(records), threads)[0]
        places = np.flatnonzero((again != records)[:, 4:].any(axis=1))
        given = to_floats(picked(rows, places).replace(centre=None))[:, : rows.dim]
        stored, best = (
            np.linalg.norm(self.decode(each[places], threads) * self.frame.scale - given, axis=1)
            for each in (records, again)
        )
        rounding = 0.07 * self.gains_of(records[places]) + 1e-6 * np.linalg.norm(given, axis=1)
        return np.asarray(places[stored > 1.05 * best + rounding])

    @property
    def _piece(self) -> int:
        return 1 + (1 << 28) // (self.decoder.rotation.width + 256) ** 2  # type: ignore[no-any-return]


def labels_of(records: np.ndarray) -> np.ndarray:
    """A view of each record's anchor and gain."""
    return records[:, 4:RECORD_HEADER].view(np.uint32)[:, 0]


def anchors_of(records: np.ndarray) -> np.ndarray:
    return labels_of(records) >> GAIN_BITS


def renumber_anchors(records: np.ndarray, numbers: np.ndarray) -> None:
    labels = labels_of(records)
    labels[:] = numbers[labels >> GAIN_BITS].astype(np.uint32) << GAIN_BITS | labels & GAIN_MASK


def learn_quantiser(
    rows: Rows,
    homes: np.ndarray,
    partition: Partition,
    slices: int,
    metric: str,
    rng: np.random.Generator,
    threads: int,
    advance: Callable[[float], None],
) -> Quantiser:
    sample = np.sort(rng.choice(rows.count, min(rows.count, TRAINING_ROWS), replace=False))
    directions = to_floats(picked(rows, sample))
    directions -= to_floats(picked(partition.rows, homes[sample]))
    on_anchor = ~directions.any(axis=1)  # such a row needs no codeword, but later ones will
    directions[on_anchor, : rows.dim] = rng.standard_normal((np.count_nonzero(on_anchor), rows.dim), np.float32)
    lengths = np.sqrt(np.einsum("ij,ij->i", directions, directions))
    radius = 1.0 if on_anchor.all() else float(np.median(lengths[~on_anchor]))
    directions /= np.maximum(lengths, np.float32(1e-30))[:, None]
    directions = directions[rng.permutation(len(sample))]
    books = learn_codebooks(directions, radius, rows.dim, slices, rng, threads, advance)
    return Quantiser(books, partition, partition.stored[:0], metric)
