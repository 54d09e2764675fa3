"""torch's global modes as the networks need them, whatever an env or the calling script has set."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def own_modes(learning: bool) -> Iterator[None]:
    """Use float32, with gradients only for `learning`. A mode that a user's module sets within it is undone."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(not learning):  # which sets the gradient mode too
            yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def own_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
