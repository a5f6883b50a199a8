"""The shards' actors as one: calls that see one state, changes to all or none, commits, and replacing the dead."""

import itertools
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray

from vorodex.distributed.runtime import DEATHS, attempts, results
from vorodex.distributed.seats import live_nodes, seats
from vorodex.distributed.serving.shard import Facts, Shard
from vorodex.storage import Commit, StorageError, commit
from vorodex.storage.manifest import Manifest

_Shard = ray.remote(Shard)


class LostWritesError(RuntimeError):
    """A shard died with writes that had not been saved. The index is back at its last commit, if it has one."""


class _Saved(NamedTuple):
    folder: Path
    manifests: list[Manifest]
    facts: tuple[Facts, ...]


class Crew:
    def __init__(self, shards: int, local: str, threads: int | None) -> None:
        self._local, self._threads = local, threads
        self.facts: tuple[Facts, ...] = ()
        self.writer = threading.RLock()
        self._submitting = threading.Lock()  # actors take calls in order, so all shards see a call in one state
        self._versions = itertools.count(1)
        self._saved: _Saved | None = None
        self._commits: dict[Path, Commit] = {}  # the last one loaded from or saved to each place
        self._writers: set[int] = set()  # threads with unsaved writes
        self._unaware: dict[int, str] = {}  # threads that have yet to hear that theirs were lost
        self._actors: dict[int, tuple[str, Any]] = {}  # each shard's node and actor
        self._shards = shards
        self._hire(list(range(shards)))

    def build(self, dim: int, settings: dict[str, Any], hands: list[list[Any]], advance: Any) -> None:
        refs = [self._actors[shard][1].build.remote(dim, settings, *own) for shard, own in enumerate(hands)]
        self.facts = tuple(results(refs, advance))

    def load(self, whole: Commit, saved: Manifest) -> None:
        """`whole` has mapped only the arrays of `saved` that belong to no shard."""
        manifests = [Manifest(saved.id, meta, {}) for meta in saved.meta["shards"]]
        for name, layout in saved.arrays.items():
            number, slash, inner = name.partition("/")
            if slash:
                manifests[int(number)].arrays[inner] = layout
        refs = [self._actors[shard][1].open.remote(whole.path, own, 0) for shard, own in enumerate(manifests)]
        self.facts = tuple(results(refs))
        self._saved, self._commits[whole.path] = _Saved(whole.path, manifests, self.facts), whole

    def ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of some shards. Those with unsaved writes must answer too, so that their loss shows at once."""
        for _ in attempts():
            if message := self._unaware.pop(threading.get_ident(), None):
                raise LostWritesError(message)
            with self._submitting:
                refs = [self._call(shard, method, *given) for shard, given in arguments.items()]
                refs += [self._call(shard, "size") for shard in self._unsaved() if shard not in arguments]
            if answers := _answers(refs):
                return {shard: answer for shard, (answer,) in zip(arguments, answers, strict=False)}
            if not refs:
                return {}
            self._recover()
        raise RuntimeError("shards keep dying during this call; Ray's logs say why")

    def ask_stocked(self, method: str, *arguments: Any) -> dict[int, Any]:
        """The same of all shards that have rows."""
        return self.ask(method, {shard: arguments for shard, facts in enumerate(self.facts) if facts.size})

    def change(self, arguments: Mapping[int, tuple[Any, ...]]) -> None:
        """Shards prepare a version, and one assignment here makes it the current one of all. Hold `writer`."""
        version = next(self._versions)
        new = self.ask("prepare", {shard: (version, *given) for shard, given in arguments.items()})
        self._writers.add(threading.get_ident())
        with self._submitting:
            self.facts = tuple(new.get(shard, old) for shard, old in enumerate(self.facts))

    def save(self, folder: Path, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Shards write their arrays into one folder, and one manifest commits them all."""
        manifests: list[Manifest] = []

        def draft(parent: Commit | None) -> Commit:
            manifests.extend(self.ask("write", dict.fromkeys(range(self._shards), (folder,))).values())
            whole = commit.written(folder, meta | {"shards": [own.meta for own in manifests]}, arrays, parent)
            layouts = {f"{n}/{name}": layout for n, own in enumerate(manifests) for name, layout in own.arrays.items()}
            for layout in layouts.values():
                if not (folder / layout.file).exists():
                    raise StorageError(f"cannot save to {folder}: it must be one folder that all nodes share")
            whole.manifest = Manifest(whole.manifest.id, whole.meta, whole.manifest.arrays | layouts)
            return whole

        with self.writer:
            self._commits[folder] = commit.replace(folder, self._commits.get(folder), draft)
            self._saved = _Saved(folder, manifests, self.facts)
            self._writers.clear()

    def close(self) -> None:
        with self._submitting:
            actors, self._actors = self._actors, {}
        for _, actor in actors.values() if ray.is_initialized() else ():
            ray.kill(actor)

    def _call(self, shard: int, method: str, *arguments: Any) -> Any:
        if not self._actors:
            raise ValueError("this index is closed")
        return self._actors[shard][1].serve.remote(self.facts[shard].version, method, *arguments)

    def _unsaved(self) -> list[int]:
        saved = self._saved
        return [shard for shard, facts in enumerate(self.facts) if not saved or facts is not saved.facts[shard]]

    def _hire(self, shards: list[int]) -> None:
        """Shards live long, so they reserve no CPU: they would keep every other job waiting."""
        places = seats(live_nodes(), self._shards)
        taken = Counter(node for shard, (node, _) in self._actors.items() if shard not in shards)
        waiting = iter(shards)
        for seat in places:
            taken[seat.node] -= 1
            if taken[seat.node] < 0 and (shard := next(waiting, None)) is not None:
                actor = _Shard.options(**seat.options(num_cpus=0)).remote(self._local, self._threads or seat.threads)
                self._actors[shard] = seat.node, actor

    def _recover(self) -> None:
        """Start dead shards from the last commit. If one had unsaved writes, all go back to it: a row that had moved
        from one shard to another would otherwise be in both, or in neither."""
        with self.writer, self._submitting:
            pings = [self._call(shard, "size") for shard in range(self._shards)]
            dead, unsaved = [shard for shard, ping in enumerate(pings) if not _answers([ping])], self._unsaved()
            lost, saved = [shard for shard in dead if shard in unsaved], self._saved
            if saved is None:
                if dead:
                    raise LostWritesError(f"shard {dead[0]} died, and this index was never saved: build it again")
                return
            if lost:
                message = (
                    f"shard {lost[0]} died with unsaved writes: the whole index is back at its last commit, in "
                    f"{saved.folder}, and every write since then must be made again"
                )
                self._unaware = dict.fromkeys({threading.get_ident(), *self._writers}, message) | self._unaware
                self.facts, self._writers = saved.facts, set()
            for shard in dead:
                ray.kill(self._actors[shard][1])  # it may only be out of reach
            self._hire(dead)
            refs = [
                self._actors[shard][1].open.remote(saved.folder, saved.manifests[shard], saved.facts[shard].version)
                for shard in {*dead, *(unsaved if lost else ())}
            ]
            try:
                _answers(refs)
            except FileNotFoundError:
                raise StorageError(
                    f"a shard died, and its last commit is no longer in {saved.folder}: load the index again"
                ) from None


def _answers(refs: list[Any]) -> list[Any] | None:
    """None if a shard has died, or lacks the version asked for."""
    try:
        answers = results(refs)
    except DEATHS:
        return None
    return None if any(answer is None for answer in answers) else answers
