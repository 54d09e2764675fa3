"""What an env can change in its whole process: the global random generators, torch's modes, and the working folder."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

_DTYPES: dict[str, torch.dtype] = {}


class Surroundings:
    """One role's own copy of them. So its seed fixes its envs, and whoever shares its process is not disturbed."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        for_python, for_numpy, for_torch = seed.generate_state(3).tolist()
        self._folder = Path.cwd()
        self._states = (
            random.Random(for_python).getstate(),
            np.random.RandomState(for_numpy).get_state(),
            torch.Generator().manual_seed(for_torch).get_state(),
            torch.get_default_dtype(),
        )

    @contextmanager
    def entered(self) -> Iterator[None]:
        self._swap()
        try:
            with torch.inference_mode(False), torch.enable_grad():  # an env may use autograd
                yield
        finally:
            self._swap()

    def _swap(self) -> None:
        states: Any = random.getstate(), np.random.get_state(), torch.get_rng_state(), torch.get_default_dtype()
        random.setstate(self._states[0])
        np.random.set_state(self._states[1])
        torch.set_rng_state(self._states[2])
        torch.set_default_dtype(self._states[3])
        self._states, wanted = states, self._folder
        with suppress(FileNotFoundError):  # either folder may have been deleted
            self._folder = Path.cwd()
        with suppress(FileNotFoundError):
            os.chdir(wanted)


@contextmanager
def with_its_dtype(source: str) -> Iterator[None]:
    """For making an env. A module sets torch's default dtype only at its first import, and all its envs need it."""
    torch.set_default_dtype(before := _DTYPES.get(source, torch.get_default_dtype()))
    yield
    if torch.get_default_dtype() != before:
        _DTYPES[source] = torch.get_default_dtype()
