"""Kernels check no bounds, so loaded arrays must fit together even if their checksums pass."""

from collections.abc import Mapping, Sequence

import numpy as np

from vorodex.index.base import Base
from vorodex.index.codebooks import Codebooks
from vorodex.index.partition import Learnt
from vorodex.index.settings import Settings
from vorodex.kernels.floats import padded
from vorodex.kernels.quantised import CODEWORDS, GAIN_MASK, RECORD_HEADER
from vorodex.kernels.rows import coded_size
from vorodex.kernels.scan import LINE
from vorodex.rows.frame import Frame


def check_shapes(
    settings: Settings,
    frame: Frame,
    base: Base,
    learnt: Learnt | None,
    quantiser: tuple[Codebooks, np.ndarray] | None,
    tail: Sequence[Mapping[str, np.ndarray]],
    crowds: np.ndarray,
    removed: np.ndarray,
    listed: int,
) -> None:
    """Raise `ValueError` naming the first array that does not."""
    dim, width, count = settings.dim, padded(settings.dim), len(base.ids)
    spare, total = -(-LINE // coded_size(dim)), count + sum(len(piece["originals"]) for piece in tail)
    shapes = {
        "origin": (frame.origin, (dim,)),
        "centre": (frame.centre, (width,)),
        "originals": (base.originals, (count, RECORD_HEADER + settings.code_bytes if quantiser else dim)),
        "all_crowds": (crowds, (len(crowds), 2)),
    }
    if base.coded is not None:
        shapes["coded"] = base.coded, (count + spare, coded_size(dim))
    ranges: dict[str, tuple[np.ndarray, float, float]] = {
        "all_crowds": (crowds, 0, total),
        "held_out": (base.held_out, 0, count - 1),
        "removed": (removed, 0, total - 1),
    }
    ranges["listed"] = np.array(listed), *((count, total) if learnt else (0, 0))
    if learnt and (base.blocks is not None or quantiser) and base.starts is not None:
        lists, groups, dims = len(learnt.biases), len(learnt.group_starts) - 1, len(learnt.projection_steps)
        block = LINE * (dims // 16 + 3)
        if base.blocks is not None:
            shapes["blocks"] = base.blocks, (len(base.blocks), block if settings.kind == "fast" else LINE)
        shapes |= {
            "starts": (base.starts, (lists + 1,)),
            "homes": (base.homes, (0 if base.blocks is None else count,)),
            "centroids": (learnt.centroids, (lists if len(learnt.centroids) or not quantiser else 0, width)),
            "lifted_centroids": (learnt.lifted_centroids, (lists * bool(len(learnt.lifted_centroids)), width + 16)),
            "biases": (learnt.biases, (lists,)),
            "coded_centroids": (learnt.coded_centroids, (lists + spare, coded_size(dim))),
            "projected": (learnt.projected, (lists * (settings.kind == "fast"), dims)),
            "projection": (learnt.projection, (padded(dims) // 16, width // 4, 16, 4)),
            "projection_steps": (learnt.projection_steps, (padded(dims),)),
            "groups": (learnt.groups, (padded(groups) // 16, dims // 4, 16, 4)),
            "group_steps": (learnt.group_steps, (padded(groups),)),
            "group_norms": (learnt.group_norms, (padded(groups),)),
            "group_blocks": (learnt.group_blocks, (len(learnt.group_blocks), block)),
        }
        if quantiser:
            (books, retired), slices = quantiser, settings.code_bytes
            length = -(-dim // max(slices, 1))
            shapes |= {
                "rotation": (books.rotation, (padded(slices * length) // 16, width // 4, 16, 4)),
                "rotation_steps": (books.rotation_steps, (padded(slices * length),)),
                "codewords": (books.codewords, (slices, length, CODEWORDS)),
                "codeword_steps": (books.codeword_steps, (slices,)),
                "gains": (books.gains, (GAIN_MASK + 1,)),
                "retired": (retired, (len(retired), width if len(learnt.centroids) else coded_size(dim))),
            }
        ranges["starts"] = base.starts, 0, count if base.blocks is None else len(base.blocks)
        ranges["group_starts"] = learnt.group_starts, 0, len(learnt.group_blocks)
        ranges["group_norms"] = learnt.group_norms[groups:], np.inf, np.inf
        for number, piece in enumerate(tail):
            ranges[f"tail.{number}.lists"] = piece.get("lists", np.array(0)), -1, lists - 1
    elif learnt or quantiser or base.blocks is not None:
        raise ValueError("its lists or their centroids are missing")
    for name, (array, shape) in shapes.items():
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    for name, (array, low, high) in ranges.items():
        if not ((array >= low) & (array <= high)).all():
            raise ValueError(f"{name} has values outside {low} to {high}")
