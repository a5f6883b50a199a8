"""The coordinates that kernels compute in, chosen so that float32 and int8 lose as little as they can."""

import math
from typing import NamedTuple, NoReturn

import numpy as np

from vorodex.kernels.floats import padded
from vorodex.kernels.rows import CODED, KINDS, Rows, coded_size, encode_rows, read_rows, survey_rows
from vorodex.simd.memory import aligned
from vorodex.threads import spread

SAMPLE = 512
PIECE_BYTES = 1 << 21
_BLURRED = (
    "row {} moves by {:.3g} in float32, too far to tell it from others: "
    "a column can hold values far from zero, such as timestamps, only if they lie near one another"
)


class Frame(NamedTuple):
    """A row x is read as (x - origin) * scale, brought to length 1 if `unit`. Codes are of that minus `centre`."""

    origin: np.ndarray  # float64; zero unless narrowing to float32 would lose the differences between rows
    scale: float  # a power of two, so it changes no digit
    unit: bool
    centre: np.ndarray  # float32, padded

    @classmethod
    def plain(cls, dim: int, unit: bool = False) -> "Frame":
        return cls(np.zeros(dim), 1.0, unit, np.zeros(padded(dim), np.float32))

    @classmethod
    def around(cls, x: np.ndarray, metric: str) -> "Frame":
        """The frame for rows like `x`, from an even sample. Values that `survey` will refuse count as zero."""
        frame = cls.plain(x.shape[1], metric == "cosine")
        if not len(x):
            return frame
        sample = x[:: -(-len(x) // SAMPLE)].astype(np.float64)
        sample[~(np.abs(sample) < 3e38)] = 0
        if metric == "l2" and x.dtype == np.float64 and (sample.astype(np.float32) != sample).any():
            middle = np.sort(sample, axis=0)[len(sample) // 2]
            scatter = np.linalg.norm(np.sort(np.abs(sample - middle), axis=0)[len(sample) // 2]) / x.shape[1] ** 0.5
            scatter += 128 * (len(sample) < 16)  # a few rows alike may just be a few rows
            frame.origin[:] = np.where(np.abs(middle) > 32 * scatter, middle.astype(np.float32), 0)
            sample -= frame.origin
        sizes = np.sqrt(np.einsum("ij,ij->i", sample, sample))
        present = np.sort(sizes[sizes > 0])
        typical = present[len(present) // 2] if len(present) else 1.0
        if frame.unit:
            sample /= np.maximum(sizes, 1e-300)[:, None]
        else:
            sample = sample[sizes <= 16 * typical]  # one giant row must not drag the centre away from the rest
            if not 2**-10 < typical < 2**20:
                frame = frame._replace(scale=2.0 ** min(-round(math.log2(typical)), 126))
        if metric != "ip":
            frame.centre[: x.shape[1]] = sample.mean(axis=0) * frame.scale
        return frame

    def rows(self, x: np.ndarray, order: np.ndarray | None = None) -> Rows:
        """How kernels see the checked matrix `x`, or `x[order]`."""
        if x.dtype != np.float64 and self.origin.any():
            x = x.astype(np.float64)
        return _rows(x, order, origin=self.origin, scale=self.scale, unit=self.unit, centre=self.centre)

    def without_origin(self) -> "Frame":
        return self._replace(origin=np.zeros_like(self.origin))

    def narrowed_rows(self, x: np.ndarray, order: np.ndarray | None = None) -> Rows:
        """The same for rows that have had the origin taken off."""
        return _rows(x, order, scale=self.scale, unit=self.unit, centre=self.centre)

    def survey(self, x: np.ndarray, threads: int, noun: str = "row", first: int = 0) -> np.ndarray:
        """Refuse the first unusable row, counting from `first`. Returns a hash of each, equal if they read the same."""
        rows, hashes, faults = self.rows(x), np.empty(len(x), np.int64), [len(x)]

        def work(start: int, stop: int) -> None:
            if start < min(faults) and (fault := survey_rows(rows, start, stop, hashes)) >= 0:
                faults.append(fault)

        spread(work, len(x), rows_per_piece(rows), threads)
        if len(faults) > 1:
            self.refuse(x[min(faults)], f"{noun} {first + min(faults)}")
        return hashes

    def blurring(self, x: np.ndarray) -> str | None:
        """What is wrong, if narrowing to float32 would move surveyed rows by more than tells them apart."""
        if shifted := self.origin.any():
            piece = 1 + PIECE_BYTES // (8 * x.shape[1])
            for start in range(0, len(x), piece):
                rows = x[start : start + piece].astype(np.float64)
                errors = _rounding(rows - self.origin)
                for i in np.flatnonzero(errors > 1e-3 * np.linalg.norm(rows, axis=1))[:1]:
                    return _BLURRED.format(start + i, errors[i])
        if len(x) < 2 or self.unit or not (shifted or x.dtype == np.float64):
            return None
        step = -(-len(x) // SAMPLE)
        sample = x[::step] - self.origin
        errors, gaps = _rounding(sample), np.sort(np.linalg.norm(np.diff(sample, axis=0), axis=1))
        gaps = gaps[gaps > 0]
        for i in np.flatnonzero(errors > 0.01 * gaps[len(gaps) // 8])[:64] if len(gaps) else ():
            others = np.linalg.norm(sample - sample[i], axis=1)
            if errors[i] > 0.25 * others[others > 0].min():
                return _BLURRED.format(i * step, errors[i])
        return None

    def refuse(self, row: np.ndarray, name: str) -> NoReturn:
        if not np.isfinite(row).all():
            raise ValueError(f"{name} contains {'NaN' if np.isnan(row).any() else 'infinity'}")
        largest = np.abs(row.astype(np.float64)).max()
        if self.unit and largest < 1:
            raise ValueError(f"{name} is all zeros in float32, so it has no direction for metric='cosine'")
        limit = 3e38 if self.unit else min(1e15 / self.scale, 3e38)
        raise ValueError(f"{name} is too long: it holds {largest:.3g}, and the limit for this data is {limit:.0e}")

    def restore(self, centred: np.ndarray) -> np.ndarray:
        """Centred, padded rows in the user's coordinates, as float64."""
        dim = len(self.origin)
        return np.add(centred[:, :dim], self.centre[:dim], dtype=np.float64) / self.scale + self.origin


def _rounding(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(rows - rows.astype(np.float32), axis=1))


def _rows(x: np.ndarray, order: np.ndarray | None, **frame: object) -> Rows:
    dim = x.shape[1]
    return Rows(
        data=x.reshape(-1).view(np.uint8),
        kind=KINDS[x.dtype],
        count=len(x if order is None else order),
        dim=dim,
        width=padded(dim),
        stride=dim * x.itemsize,
        order=order,
        **frame,
    )


def centred_rows(values: np.ndarray, dim: int) -> Rows:
    """Rows that are already centred, padded float32."""
    return _rows(values, None, scale=1.0).replace(dim=dim)


def coded_rows(codes: np.ndarray, dim: int) -> Rows:
    count, stride = codes.shape
    return Rows(data=codes, kind=CODED, count=count, dim=dim, width=padded(dim), stride=stride)


def rows_per_piece(rows: Rows) -> int:
    return max(1, PIECE_BYTES // max(rows.stride, 64))


def encode(rows: Rows, threads: int, start: int = 0, stop: int | None = None) -> Rows:
    """A copy of rows[start:stop] in one byte a value."""
    codes = aligned(((rows.count if stop is None else stop) - start, coded_size(rows.dim)), np.uint8)
    encode_into(codes, rows, threads, start)
    return coded_rows(codes, rows.dim)


def encode_into(codes: np.ndarray, rows: Rows, threads: int, start: int = 0) -> None:
    def work(low: int, high: int) -> None:
        encode_rows(rows, start + low, high - low, codes[low:], codes.shape[1])

    spread(work, len(codes), rows_per_piece(rows), threads)


def to_floats(rows: Rows, start: int = 0, stop: int | None = None) -> np.ndarray:
    """A centred, padded float32 copy of rows[start:stop]."""
    values = aligned(((rows.count if stop is None else stop) - start, rows.width), np.float32)
    read_rows(rows, start, len(values), values)
    return values


def picked(rows: Rows, chosen: np.ndarray) -> Rows:
    """rows[chosen], without a copy."""
    order = np.ascontiguousarray(chosen if rows.order is None else rows.order[chosen], np.int64)
    return rows.replace(order=order, count=len(order))
