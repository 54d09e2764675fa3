"""The least that the learner could cost: its matrix products, replayed with nothing around them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[Any] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.counts[tuple((factor.shape, factor.is_contiguous()) for factor in args[-2:])] += 1
        return operator(*args, **kwargs or {})


def bare_products(work: Callable[[], Any], device: str) -> Callable[[], Any]:
    """Run `work` once. The result repeats its products in float32, into memory that is already there."""
    with _Recorder() as recorder:
        work()
    products = []
    for factors, count in recorder.counts.items():
        left, right = (
            torch.randn(shape, device=device) if by_rows else torch.randn(shape[::-1], device=device).T
            for shape, by_rows in factors
        )
        products += [(left, right, left @ right)] * count

    def replay() -> float:
        for left, right, out in products:
            torch.mm(left, right, out=out)
        return out[0, 0].item()  # which waits for the device

    return replay
