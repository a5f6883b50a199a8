"""Any sequence of calls, against a dict and brute force."""

import pickle
import tempfile

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from index_data import (
    assert_finds,
    clumps,
    kinds,
)

from vorodex import Index

pytestmark = pytest.mark.usefixtures("through_lists")

counts = st.sampled_from([1, 2, 20, 40, 300, 1200])
colours = st.sampled_from([None, "red", "blue"])
SETTINGS = settings(
    max_examples=6,
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


class Machine(RuleBasedStateMachine):
    def __init__(self, kind, name):
        super().__init__()
        self.kind, self.name, self.rng = kind, name, np.random.default_rng(0)
        self.rows, self.colours, self.issued = {}, {}, 0
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    def vectors(self, count, equal=False):
        x = clumps(count, seed=self.rng.integers(1 << 30))
        return x[:1].repeat(count, axis=0) if equal else x

    def some_ids(self, count):
        """Stored or removed."""
        return [self.name(i) for i in self.rng.permutation(self.issued)[:count].tolist()]

    def new_ids(self, count):
        self.issued += count
        return [self.name(i) for i in range(self.issued - count, self.issued)]

    @initialize(metric=st.sampled_from(["l2", "cosine", "ip"]), count=st.sampled_from([2600, 2000, 1]))
    def start(self, metric, count):
        self.index = Index(24, kind=self.kind, metric=metric, random_state=0)
        self.add(count, "red", False)
        self.prepared = self.index.select({"colour": "red"})

    @rule(count=counts, colour=colours, equal=st.booleans())
    def add(self, count, colour, equal):
        x, ids = self.vectors(count, equal and count < 1000), self.new_ids(count)
        attributes = colour and {"colour": [colour] * count}
        assert self.index.add(x, ids=ids if self.name is str else None, attributes=attributes).tolist() == ids
        self.rows |= zip(ids, x, strict=True)
        self.colours |= dict.fromkeys(ids, colour)

    @rule(count=counts, new=st.integers(0, 2), colour=colours)
    def upsert(self, count, new, colour):
        ids = self.some_ids(count) + self.new_ids(new)
        x = self.vectors(len(ids))
        self.index.upsert(x, ids=ids, attributes=colour and {"colour": [colour] * len(ids)})
        self.colours |= {name: colour or (self.colours[name] if name in self.rows else None) for name in ids}
        self.rows |= zip(ids, x, strict=True)

    @rule(count=counts, colour=colours)
    def update(self, count, colour):
        ids = [name for name in self.some_ids(count) if name in self.rows]
        self.index.update(ids, {"colour": [colour] * len(ids)})
        self.colours |= dict.fromkeys(ids, colour)

    @rule(count=counts)
    def remove(self, count):
        ids = self.some_ids(count)
        assert self.index.remove(ids) == sum(self.rows.pop(name, None) is not None for name in ids)

    @rule(colour=st.sampled_from(["blue", "red"]))
    def remove_where(self, colour):
        kept = {name: row for name, row in self.rows.items() if self.colours[name] != colour}
        assert self.index.remove(where={"colour": colour}) == len(self.rows) - len(kept)
        self.rows = kept

    @rule()
    def add_an_id_that_exists(self):
        for name in list(self.rows)[-1:]:
            with pytest.raises(ValueError, match="already"):
                self.index.add(self.vectors(2), ids=[self.name(self.issued), name])

    @rule(go_on=st.booleans())
    def save(self, go_on):
        self.index.save(self.folder.name)
        self.index = self.index if go_on else Index.load(self.folder.name)

    @rule()
    def through_pickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule()
    def retrain(self):
        self.index.retrain()

    @invariant()
    def holds_the_same_rows(self):
        assert len(self.index) == len(self.rows)
        assert all((name in self.index) == (name in self.rows) for name in self.some_ids(5))
        ids = list(self.rows)
        assert (self.index.get(ids) == np.reshape(list(self.rows.values()), (-1, 24))).all()
        assert self.index.attributes(ids)["colour"].to_pylist() == [self.colours[name] for name in ids]

    @invariant()
    def finds_the_same_rows(self):
        queries, among = np.vstack([self.vectors(4), *list(self.rows.values())[-4:]]), set(self.some_ids(30))
        for limits, passes in (
            ({}, lambda name: True),
            ({"where": self.prepared}, lambda name: self.colours[name] == "red"),
            ({"where": pc.field("colour") != "red"}, lambda name: self.colours[name] == "blue"),
            ({"among": among}, among.__contains__),
        ):
            ids = list(filter(passes, self.rows))
            assert_finds(self.index, queries, [self.rows[name] for name in ids], ids, least=0.6, **limits)


@kinds
@pytest.mark.parametrize("name", [int, str])
def test_any_sequence_of_calls(kind, name):
    run_state_machine_as_test(lambda: Machine(kind, name), settings=SETTINGS)
