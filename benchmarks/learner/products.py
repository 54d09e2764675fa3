"""The least that the learner could cost: its matrix products, replayed with nothing around them."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from timeit import repeat
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vmpo.networks.dense import HAS_ONEDNN


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[Any] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self._count(*args[-2:])
        elif "_linear_pointwise" in str(operator):
            self._count(args[0], args[1].T)
        return operator(*args, **kwargs or {})

    def _count(self, *factors: torch.Tensor) -> None:
        self.counts[factors[0].dtype, *((factor.shape, factor.is_contiguous()) for factor in factors)] += 1


def bare_products(work: Callable[[], Any], device: str) -> Callable[[], Any]:
    """Run `work` once. The result repeats its products, each by the faster of PyTorch's usual way and oneDNN."""
    with _Recorder() as recorder:
        work()
    products = []
    for (dtype, *factors), count in recorder.counts.items():
        left, right = (
            torch.randn(shape if by_rows else shape[::-1], device=device, dtype=dtype).transpose(0, int(not by_rows))
            for shape, by_rows in factors
        )
        ways = [partial(torch.mm, left, right, out=left @ right)]
        if HAS_ONEDNN and device == "cpu" and dtype != torch.float64:
            ways.append(partial(torch.ops.mkldnn._linear_pointwise, left.contiguous(), right.T, None, "none", [], ""))
        products += [min(ways, key=lambda way: min(repeat(way, number=1)))] * count

    def replay() -> float:
        for product in products:
            out = product()
        return out[0, 0].item()  # which waits for the device

    return replay
