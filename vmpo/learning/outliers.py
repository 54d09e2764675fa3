"""Clip a round's lone, huge observations before they swamp the statistics. One that keeps coming is let through."""

import torch
from torch import Tensor

from vmpo.data.spaces import Layout
from vmpo.learning.batches import Batch
from vmpo.learning.replicas import Replicas
from vmpo.networks.inputs import VectorScaler

_LONE_SHARE = 0.02  # what fills more of a round than this is a change of scale
_OUTLIER_SQUARES = 4  # times the squared deviations of all the other steps so far, added up
_FIRST_MOVE = 100  # stands in for their root, in a feature that has never varied
_WORTH_A_WARNING = 10  # times any usual feature. A sparse one's first real value stands out only from its own past
_HUGE_OBSERVATION = 1e18  # its square overflows float32


def clip_observations(data: Batch, scaler: VectorScaler, layout: Layout, replicas: Replicas) -> dict[str, str]:
    """Clip them in place after training, so that only the statistics see the change. Returns warnings, by kind."""
    statistics, valid, vector = scaler.statistics, data.steps.valid, data.inputs.vector[:-1]
    # The extremes rule out nearly every feature. Reducing one axis at a time is nine times as fast.
    low = replicas.each(vector.amin(0).amin(0)).amin(0)[scaler.real.indices]
    high = replicas.each(vector.amax(0).amax(0)).amax(0)[scaler.real.indices]
    squares = statistics.count * statistics.variance
    suspects = torch.maximum(high - statistics.mean, statistics.mean - low).square() > _OUTLIER_SQUARES * squares
    if not suspects.any() or not valid.any():
        return {}
    columns = scaler.real.indices[suspects]
    suspected = replicas.gather(vector[..., columns])
    values = suspected[valid].double()  # [N, suspects]
    centre = statistics.mean[suspects] if statistics.count else values.median(0).values
    deviations = values - centre
    squares = squares[suspects] + bulk(deviations.square()).sum(0)
    squares = torch.where(squares > 0, squares, (_FIRST_MOVE * centre.abs().clamp(min=1)).square())
    outliers = deviations.square() > _OUTLIER_SQUARES * squares
    if not outliers.any():
        return {}
    # Together, a feature's outliers may double its variance.
    clipped = torch.where(outliers, centre + deviations.sign() * (squares / outliers.sum(0)).sqrt(), values)
    suspected[valid] = clipped.to(vector.dtype)
    vector[..., columns] = replicas.own(suspected)

    row, suspect = divmod(int((deviations.abs() * outliers).argmax()), len(columns))
    usual = vector[replicas.own(valid)]
    if len(usual) and deviations[row, suspect].abs() < _WORTH_A_WARNING * usual.std(0, correction=0).max():
        return {}
    leaf, element = layout.element_at(int(columns[suspect]))
    origin = leaf.origin[element] if leaf.origin else 0
    return {
        "observation": f"{leaf.name_of(element)} was {origin + values[row, suspect]:.3g}, where it is usually near "
        f"{origin + centre[suspect]:.3g}. The statistics saw it clipped"
    }


def likeliest_cause(data: Batch, max_scale: float, replicas: Replicas) -> str:
    """Advice for a round whose loss was not finite."""
    if (reward := data.steps.reward.abs().max().item()) > max_scale:
        return f"The env gave a reward of size {reward:.3g}, beyond popart.max_scale. Mend or scale its rewards"
    if (sizes := data.inputs.vector.abs()).numel() and (size := replicas.each(sizes.max()).max()) > _HUGE_OBSERVATION:
        return f"The env gave an observation of size {size:.3g}. Mend or scale it"
    return "Lower learner.lr"


def bulk(sizes: Tensor) -> Tensor:
    """[N, ...] without the few largest along N."""
    lone = max(int(_LONE_SHARE * len(sizes)), 2)
    return sizes.sort(0).values[: max(len(sizes) - lone, 1)]
