"""A loss of the user's own, with its mistakes reported in the user's terms."""

from collections.abc import Callable
from inspect import getmembers_static
from types import ModuleType

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from vmpo.algorithm.interface import Loss
from vmpo.algorithm.multipliers import Multipliers
from vmpo.algorithm.objective import Objective
from vmpo.algorithm.popart import PopArt
from vmpo.config import LossConfig
from vmpo.config.importing import imported
from vmpo.errors import InputError


def make_objective(config: LossConfig, popart: PopArt, multipliers: Multipliers) -> Objective:
    kind = imported(config.objective, "loss.objective") if config.objective else Objective
    if not (isinstance(kind, type) and issubclass(kind, Objective)) or issubclass(kind, nn.Module):
        raise InputError(f"loss.objective: {config.objective} should be a subclass of vmpo.Objective, and no nn.Module")
    objective = kind(config, popart, multipliers)
    for name, held in vars(objective).items():
        if held is not popart and held is not multipliers and _would_learn(held):
            raise InputError(
                f"loss.objective: {config.objective} has parameters in its '{name}', which would be neither trained "
                "nor saved. If they are to stay as they are, call requires_grad_(False) on it"
            )
    return objective


def move_tensors(objective: Objective, move: Callable[[Tensor], Tensor]) -> None:
    """Apply `move` to each tensor that the objective or its class holds, even within containers or other objects."""
    inherited = {name: held for name, held in getmembers_static(objective) if not name.startswith("__")}
    waiting: list[tuple[object, dict[str, object]]] = [(objective, inherited)]
    seen = {id(objective)}
    while waiting:
        owner, attributes = waiting.pop()
        for name, held in attributes.items():
            leaves = tree_leaves(held)
            if any(isinstance(leaf, Tensor) for leaf in leaves):
                vars(owner)[name] = tree_map_only(Tensor, move, held)
            for leaf in leaves:
                if isinstance(leaf, nn.Module):
                    leaf._apply(move)
                elif id(leaf) not in seen and _has_attributes(leaf):
                    seen.add(id(leaf))
                    waiting.append((leaf, dict(vars(leaf))))


def require_terms(loss: object) -> None:
    if not isinstance(loss, Loss):
        raise InputError(f"loss.objective gave a {type(loss).__name__}. Return what super().__call__ gave")
    for name, term in loss.terms.items():
        if not isinstance(term, Tensor) or term.ndim:
            found = f"has shape {tuple(term.shape)}" if isinstance(term, Tensor) else f"is a {type(term).__name__}"
            raise InputError(f"loss.objective: the term '{name}' {found}, and should be a tensor of shape ()")
        if name == "total":
            raise InputError("loss.objective: no term may be called 'total', which is the name of their sum")


def _has_attributes(held: object) -> bool:
    return hasattr(held, "__dict__") and not isinstance(held, Tensor | type | ModuleType)


def _would_learn(held: object) -> bool:
    if isinstance(held, list | tuple | dict):
        return any(map(_would_learn, held.values() if isinstance(held, dict) else held))
    tensors = held.parameters() if isinstance(held, nn.Module) else [held]
    return any(isinstance(each, Tensor) and each.requires_grad for each in tensors)
