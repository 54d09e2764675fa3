"""What an env can change in its whole process: the global random generators, torch's modes, and the working folder."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

_SET_BY_IMPORTS: dict[str, list[tuple[Callable[[Any], Any], Any]]] = {}


class ProcessState:
    """One role's own copy of that state, so that its seed fixes its envs and they disturb no other role."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        for_python, for_numpy, for_torch = seed.generate_state(3).tolist()
        self._folder, self._gradients = Path.cwd(), True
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
            with torch.inference_mode(False), torch.set_grad_enabled(self._gradients):  # an env may use autograd
                yield
                self._gradients = torch.is_grad_enabled()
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
def importing(module: str) -> Iterator[None]:
    """A module sets torch's modes only at its first import, and its envs need them in every role's `ProcessState`."""
    before = _modes()
    yield
    for put, value in _SET_BY_IMPORTS.setdefault(module, [mode for mode in _modes() if mode not in before]):
        put(value)


def _modes() -> list[tuple[Callable[[Any], Any], Any]]:
    return [(torch.set_default_dtype, torch.get_default_dtype()), (torch.set_grad_enabled, torch.is_grad_enabled())]
