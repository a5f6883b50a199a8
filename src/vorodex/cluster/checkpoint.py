"""A file from which a fit goes on after it was stopped, to the result that it would have had."""

import json
import math
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

INTERVAL = 30.0  # seconds between saves, at least
TIME_SHARE = 0.05  # that saving may take, at most


class Checkpoint:
    """Belongs to the one fit that `facts` describe. A file with anything else in it is refused and left alone."""

    def __init__(self, path: Path, facts: list[object], seed: int) -> None:
        self.path, self._draft = path, path.with_name(f".{path.name}.vorodex-draft")
        digest = xxhash.xxh3_128()
        for fact in facts:
            digest.update(fact.data if isinstance(fact, np.ndarray) else repr(fact).encode())
        self._note: dict[str, Any] = {"fit": digest.hexdigest(), "seed": seed}
        self._saved: dict[str, np.ndarray] = {}
        self._next = -math.inf  # the first batch is saved, so that a full disk shows at once
        if path.exists():
            self._read()
        elif not path.parent.is_dir():
            raise FileNotFoundError(f"cannot keep a checkpoint at {path}: there is no folder {path.parent}")

    @property
    def seed(self) -> int:
        """That of the first attempt, which decided the shuffle."""
        return int(self._note["seed"])

    def resume(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """What was saved, if anything. `rng` is put back as it was then."""
        saved, self._saved = self._saved, {}
        if saved:
            rng.bit_generator.state = self._note["rng"]
        return saved

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, arrays: dict[str, np.ndarray], rng: np.random.Generator) -> None:
        began, note = time.monotonic(), json.dumps({**self._note, "rng": rng.bit_generator.state})
        try:
            with self._draft.open("wb") as file:
                np.savez(file, allow_pickle=False, vorodex_checkpoint=note, **arrays)
                file.flush()
                os.fsync(file.fileno())
            self._draft.replace(self.path)
        finally:
            self._draft.unlink(missing_ok=True)
        self._next = began + max(INTERVAL, (time.monotonic() - began) / TIME_SHARE)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def _read(self) -> None:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                note = json.loads(archive["vorodex_checkpoint"].item())
                self._saved = dict(archive)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, IsADirectoryError) as error:
            raise ValueError(f"{self.path} is not a checkpoint, or is damaged: delete it or name another") from error
        if note["fit"] != self._note["fit"]:
            raise ValueError(
                f"{self.path} is the checkpoint of a fit with other rows or settings: delete it or name another"
            )
        self._note = note
