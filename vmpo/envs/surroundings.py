"""What an env can change in its whole process: the global random generators, and the working folder."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch


class Surroundings:
    """One role's own copy of them. So its seed fixes its envs, and whoever shares its process is not disturbed."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        for_python, for_numpy, for_torch = seed.generate_state(3).tolist()
        self._folder = Path.cwd()
        self._states = (
            random.Random(for_python).getstate(),
            np.random.RandomState(for_numpy).get_state(),
            torch.Generator().manual_seed(for_torch).get_state(),
        )

    @contextmanager
    def entered(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        states: Any = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.setstate(self._states[0])
        np.random.set_state(self._states[1])
        torch.set_rng_state(self._states[2])
        self._states, wanted = states, self._folder
        with suppress(FileNotFoundError):  # either folder may have been deleted
            self._folder = Path.cwd()
        with suppress(FileNotFoundError):
            os.chdir(wanted)
