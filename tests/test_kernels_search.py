"""The search kernels against plain NumPy. test_cpus.py repeats this file on other CPUs."""

from types import SimpleNamespace

import numpy as np
import pytest

import vorodex
from vorodex.index import lists, projection
from vorodex.index.codebooks import Codebooks
from vorodex.index.quantiser import Quantiser
from vorodex.kernels import quantised, select
from vorodex.kernels.grouping import join
from vorodex.kernels.listing import LEVEL_STEP, Codebook
from vorodex.kernels.quantised import Decoder, Tables
from vorodex.kernels.scan import Lists, Matrix, Visit, multiply, scan
from vorodex.rows.frame import Frame, to_floats
from vorodex.simd import lookups
from vorodex.simd.compiler import kernel
from vorodex.simd.memory import Bytes, Floats, Ints, SignedBytes


@kernel
def cut(scores: Floats, size: int, wanted: float, leeway: float, rough: bool, room: Floats) -> float:
    return select.rough_cut(scores, size, wanted, leeway, room) if rough else select.cut(scores, size, wanted, leeway)


@kernel
def sift(scores: Floats, names: Ints, size: int, above: float, at_most: float) -> int:
    return select.sift(scores, names, size, above, at_most, scores, names)


@kernel
def product(matrix: Matrix, vector: SignedBytes, total: int, step: float, out: Floats) -> None:
    multiply(matrix, vector, total, step, out)


@kernel
def bounds_of(blocks: Lists, visit: Visit, count: int, out: Floats) -> None:
    scan(blocks, visit, count, out)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def with_room(values):
    return np.concatenate([values, np.zeros(32, values.dtype)])


@pytest.mark.parametrize("size", [0, 1, 16, 33, 96, 97, 2000])
@pytest.mark.parametrize("wanted", [1, 10, 40])
def test_cut_is_the_kth_lowest(size, wanted):
    scores = normal(size).round(2)
    scores[::7] = np.inf
    expected = np.sort(scores)[wanted - 1] if wanted <= size else np.inf
    assert cut(with_room(scores), size, wanted, np.inf, False, scores) == expected
    rough = cut(with_room(scores), size, wanted, np.inf, True, with_room(scores))
    assert rough >= expected
    assert np.count_nonzero(scores < rough) <= 2 * wanted


@pytest.mark.parametrize("size", [3, 50, 700])
@pytest.mark.parametrize("wanted", [4.0, 60.0, 5000.0])
def test_cut_with_leeway_keeps_those_that_are_worth_it(size, wanted):
    scores = np.sort(1 + np.abs(normal(size)))
    worth = np.arange(1, size + 1) * (1 + (scores - scores[0]) / (scores[0] + 0.1)) ** 4
    kept = np.count_nonzero(scores <= cut(with_room(scores[::-1]), size, wanted, 0.1, False, scores))
    assert kept - np.count_nonzero(worth < wanted) in (0, 1)


def test_sift():
    scores, names = with_room(normal(1000)), with_room(np.arange(1000, dtype=np.int32))
    expected = np.flatnonzero((scores[:1000] > -1) & (scores[:1000] <= 0.5))
    values = scores[expected]
    assert sift(scores, names, 1000, -1, 0.5) == len(expected)
    assert (names[: len(expected)] == expected).all()
    assert (scores[: len(expected)] == values).all()


def test_multiply():
    stored, vector = projection.to_bytes(normal(20, 48)), (63 * np.sign(normal(48))).astype(np.int8)
    out = np.empty(32, np.float32)
    product(projection.as_matrix(*stored), vector, int(vector.sum()), 0.5, out)
    np.testing.assert_allclose(out, projection.decoded(*stored) @ vector * 0.5, atol=1e-3)
    np.testing.assert_allclose(projection.decoded(*stored)[:20], normal(20, 48), atol=0.02)


def test_choose_lists_follows_soar():
    x, centroids = normal(60, 32), normal(12, 32, seed=1)
    candidates = np.tile(np.arange(12, dtype=np.int32), (60, 1))
    numbers, losses = lists.nearest_lists(Frame.plain(32).rows(x), 0, candidates, centroids, 3, 1)
    residuals, each = x[:, None] - centroids, np.arange(60)
    loss = np.square(residuals).sum(2)
    nearest = loss.min(1)
    for turn in range(3):
        assert (numbers[:, turn] == loss.argmin(1)).all()
        np.testing.assert_allclose(losses[:, turn], loss.min(1) / (nearest if turn else 1), rtol=1e-4)
        taken = residuals[each, numbers[:, turn]]
        loss += lists.SOAR_WEIGHT * np.einsum("ijk,ik->ij", residuals, taken) ** 2 / np.square(taken).sum(1)[:, None]
        loss[each, numbers[:, turn]] = np.inf


def test_entries_and_their_scan():
    x, centroid, query = normal(21, 32), normal(1, 32, seed=1), (20 * normal(32, seed=2)).astype(np.int8)
    x = centroid + np.rint(63 * x / np.abs(x).max(1, keepdims=True)) / 32  # residuals that int8 holds exactly
    book = Codebook(
        centroids=centroid,
        projected=centroid[:, :16].copy(),
        projection=projection.as_matrix(*projection.to_bytes(np.eye(16, 32, dtype=np.float32))),
    )
    names = np.arange(100, 121, dtype=np.int32)
    blocks, starts = lists.lay_out(Frame.plain(32).rows(x), names, np.zeros((21, 1), np.int32), book, 1, 1, 1)
    assert (blocks.view(np.int32)[:, -16:].ravel()[:21] == names).all()
    visit = Visit(
        blocks=blocks.ctypes.data + blocks.shape[1] * np.arange(2),
        bases=np.full(2, 3, np.float32),
        doubts=np.full(2, 0.5, np.float32),
        query=query,
        step=0.05,
        total=int(query[:16].sum()),
        weight=1.0,
        zeros=np.zeros(64, np.uint8),
    )
    found = np.empty(32, np.float32)
    bounds_of(lists.as_lists(blocks, starts), visit, 2, found)

    residuals = x - centroid
    kept, norms = residuals[:, :16], np.square(residuals).sum(1)
    levels = np.clip(np.floor(kept / (LEVEL_STEP * np.sqrt(np.square(kept).mean(1, keepdims=True)))), -2, 1) + 0.5
    decoded = levels * (np.minimum(norms, 4 * np.square(kept).sum(1)) / (levels * kept).sum(1))[:, None]
    errors = np.linalg.norm(residuals - np.pad(decoded, ((0, 0), (0, 16))), axis=1)
    expected = 3 + norms - 2 * decoded @ (0.05 * query[:16] - centroid[0, :16]) - 0.5 * errors
    np.testing.assert_allclose(found[:21], expected, atol=0.15)  # factors and errors are kept as bfloat16
    assert np.isinf(found[21:]).all()


def test_lifted_rows():
    x = normal(5, 20)
    lifted = to_floats(Frame.plain(20).rows(x).replace(lifted=20, dim=48, width=48, centre=None))
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    expected = np.hstack([x / lengths, np.zeros((5, 12)), np.tile(1.5 / 4 * np.log(lengths), 16)])
    np.testing.assert_allclose(lifted, expected, atol=1e-6)


def test_join():
    parents, (first, second) = np.arange(60), np.random.default_rng(0).integers(60, size=(2, 40))
    join(parents, first, second, 40)
    linked = np.eye(60, dtype=bool)
    linked[first, second] = linked[second, first] = True
    for _ in range(6):
        parents, linked = parents[parents], linked @ linked
    assert (parents == linked.argmax(1)).all()


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_search_through_all_but_one_list_is_exact(metric):
    points = normal(2440, 6) @ normal(6, 40, seed=1) + 0.3 * normal(2440, 40, seed=2)
    x, queries = points[40:], points[:40]
    index = vorodex.Index.build(x, metric=metric, random_state=0, threads=1)
    table = {
        "l2": np.square(queries[:, None] - x).sum(2),
        "cosine": 1 - queries @ x.T / np.linalg.norm(queries, axis=1)[:, None] / np.linalg.norm(x, axis=1),
        "ip": -queries @ x.T,
    }[metric]
    hits = index.search(queries, 5, nprobe=index.nlist - 1)
    assert (hits.ids == table.argsort()[:, :5]).all()
    np.testing.assert_allclose(hits.distances, np.sort(table)[:, :5], rtol=1e-4, atol=1e-5)


@kernel
def products(decoder: Decoder, query: Floats, records: Bytes, tables: Tables, fine: Floats, rough: Floats) -> None:
    quantised.fill_tables(decoder, query, tables)
    quantised.rough_products(decoder, records, tables, rough)
    for i in range(64):
        fine[i] = quantised.fine_product(decoder, records + i * (8 + decoder.slices), tables)


@pytest.mark.parametrize(("dim", "slices"), [(30, 7), (300, 150)])
def test_product_codes(dim, slices):
    rng, length, frame = np.random.default_rng(0), -(-dim // slices), Frame.plain(dim)
    x = rng.normal(size=(66, dim)).astype(np.float32)
    turn = np.linalg.qr(rng.normal(size=(slices * length, dim)))[0]
    matrix = projection.to_bytes(to_floats(frame.rows(turn)))
    levels, steps = rng.integers(-127, 128, (slices, length, 256), np.int8), np.full(slices, dim**-0.5 / 60, "f4")
    origin = SimpleNamespace(frame=frame, stored=to_floats(frame.rows(0 * x[:1])))
    quantiser = Quantiser(
        Codebooks(*matrix, levels, steps, np.linspace(0, 40, 2048, dtype="f4")), origin, origin.stored[:0], "ip"
    )
    records = quantiser.encode(frame.rows(x), np.zeros(len(x)), 1)[0]

    turn, words = projection.decoded(*matrix)[: slices * length, :dim], levels * steps[:, None, None]
    turned = (x / np.linalg.norm(x, axis=1, keepdims=True) @ turn.T).reshape(len(x), slices, length, 1)
    assert (records[:, 8:] == np.square(turned - words).sum(axis=2).argmin(axis=2)).mean() > 0.995
    directions = words[np.arange(slices), :, records[:, 8:]].reshape(len(x), -1) @ turn
    np.testing.assert_allclose(
        quantiser.decode(records, 1), directions * quantiser.gains_of(records)[:, None], atol=2e-3
    )

    tables = Tables(fine=np.zeros((slices, 256), np.int16), rough=np.zeros((slices + 16, 256), np.uint8))
    (fine, rough), query = np.zeros((2, 64), np.float32), to_floats(frame.rows(x[-1:]))
    products(quantiser.decoder, query, records, tables, fine, rough)
    np.testing.assert_allclose(fine, directions[:64] @ x[-1], atol=5e-3)
    assert not lookups.AVAILABLE or ((fine <= rough) & (rough < fine + 0.5)).all()
