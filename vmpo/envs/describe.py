"""Read gymnasium's spaces into `Spaces`, or refuse them by name."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from vmpo.config import PolicyConfig
from vmpo.data.actions import ActionSpec
from vmpo.data.gym_spaces import space_to_data
from vmpo.data.masks import with_mask
from vmpo.data.spaces import Leaf, Spaces
from vmpo.envs.images import read_images
from vmpo.errors import InputError

MAX_FEATURES = 100_000
_MOST_PADDING = 4  # times the choices that there are
_FEW_OUTPUTS = 256
_SUPPORTED = Box | Discrete | MultiDiscrete | MultiBinary | Dict | Tuple
_USE = "Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them"


def describe(
    observation_space: Space, action_space: Space, mask_key: str = "", images: Mapping[str, str] | None = None
) -> Spaces:
    """`images` is `policy.images`."""
    leaves = read_images(dict(_leaves(observation_space, (), observation_space)), images or {})
    action = _action(action_space)
    if mask_key:
        leaves = with_mask(leaves, mask_key, sum(action.sizes))
    spaces = Spaces(tuple(leaves), action, space_to_data(observation_space))
    observed = [leaf for leaf in leaves if leaf.kind != "mask"]
    features = sum(sum(leaf.sizes) or leaf.width for leaf in spaces.layout.columns)
    outputs = len(action.low) + sum(action.sizes)
    if not observed or not outputs:
        raise InputError(f"the {'action' if observed else 'observation'} space is empty")
    for name, size in (("observation", features), ("action", outputs)):
        if size > MAX_FEATURES:
            raise InputError(
                f"the {name} space needs {size:,} network units, one for each number or choice; "
                f"the limit is {MAX_FEATURES:,}. Images are exempt: policy.images has a part read as one"
            )
    return spaces


def _leaves(space: Space, path: tuple[Any, ...], whole: Space) -> Iterator[tuple[Leaf, Space]]:
    if isinstance(space, Dict):
        for name, inner in space.spaces.items():
            yield from _leaves(inner, (*path, _key(name, "observation")), whole)
    elif isinstance(space, Tuple):
        for index, inner in enumerate(space.spaces):
            yield from _leaves(inner, (*path, index), whole)
    elif isinstance(space, Discrete | MultiDiscrete):
        yield Leaf(path, "category", _shape(space), *_choices(space)), space
    elif isinstance(space, Box | MultiBinary):
        if all(_shape(space)):
            yield Leaf(path, "real", _shape(space)), space
    else:
        where = "".join(f"[{step!r}]" for step in path)
        raise InputError(
            f"observation{where} is a {type(space).__name__} space, which is not supported. {_advice(whole)}"
        )


def _advice(whole: Space) -> str:
    """Names the wrapper that would make an observation space usable."""
    parts = whole.spaces if isinstance(whole, Dict) else {}
    keys = [key for key, inner in parts.items() if isinstance(inner, _SUPPORTED)]
    if 0 < len(keys) < len(parts):
        kwargs = f"kwargs = {{filter_keys = {json.dumps(keys, default=int)}}}"
        return f'To leave it out, add to env.wrappers: {{path = "gymnasium.wrappers.FilterObservation", {kwargs}}}'
    return f"Turn it into a {_USE}, with a gymnasium.ObservationWrapper in env.wrappers"


def _key(name: Any, side: str) -> str | int:
    key = name.item() if isinstance(name, np.generic) else name
    if type(key) not in (str, int):
        raise InputError(f"the {side} key {key!r} is not supported. Use strings or integers")
    return key


def _action(space: Space) -> ActionSpec:
    parts: list[ActionSpec] = []

    def layout(space: Space) -> Any:
        if isinstance(space, Dict):
            return {_key(name, "action"): layout(inner) for name, inner in space.items()}
        if isinstance(space, Tuple):
            return tuple(map(layout, space))
        parts.append(_action_part(space))
        return len(parts) - 1

    places = layout(space)
    action = ActionSpec.joining(parts, places) if isinstance(space, Dict | Tuple) else parts[0]
    padded = len(action.sizes) * max(action.sizes, default=0)
    return replace(action, ragged=padded > max(_MOST_PADDING * sum(action.sizes), _FEW_OUTPUTS))


def _action_part(space: Space) -> ActionSpec:
    if isinstance(space, Box):
        low, high = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return ActionSpec(_shape(space), str(space.dtype), low, high, limitless=_limitless(space))
    if isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        sizes, starts = _choices(space)
        return ActionSpec(_shape(space), str(space.dtype), sizes=sizes, starts=starts)
    raise InputError(
        f"the action space holds a {type(space).__name__} space, which is not supported. "
        f"Make it a {_USE}, with a gymnasium.ActionWrapper in env.wrappers"
    )


def _limitless(space: Box) -> tuple[tuple[bool, bool], ...]:
    """Which ends stand for no bound. A dtype's extreme often replaces infinity, but 255 in a byte is a real bound."""
    low, high, dtype = ~space.bounded_below, ~space.bounded_above, np.dtype(space.dtype)
    if dtype.itemsize > 1:
        extreme = np.finfo(dtype.name).max if dtype.kind == "f" else np.iinfo(dtype.name).max
        low, high = low | (space.low.astype(float) <= -float(extreme)), high | (space.high >= extreme)
    return tuple(zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True))


def require_a_choice(action: ActionSpec) -> None:
    if action.low == action.high and max(action.sizes, default=1) == 1:
        raise InputError(
            "no action can vary: the action space allows only one. "
            "In a MuJoCo model, give each actuator a ctrlrange, from which gymnasium takes the bounds"
        )


def in_words(spaces: Spaces, policy: PolicyConfig | None = None) -> str:
    """How each part is read, as a line for the start of a run."""
    items = [f"{leaf.name} as {_reading(leaf)}{_readers(leaf, policy or PolicyConfig())}" for leaf in spaces.leaves]
    if fixed := sum(low == high for low, high in zip(spaces.action.low, spaces.action.high, strict=True)):
        items.append(
            f"{fixed} of the {len(spaces.action.low)} actions as fixed by equal bounds (in MuJoCo, no ctrlrange)"
        )
    hint = ". policy.images changes that" * any(len(leaf.shape) > 1 for leaf in spaces.leaves)
    return f"reading {'; '.join(items)}{hint}"


def _readers(leaf: Leaf, policy: PolicyConfig) -> str:
    """Says which networks read a part, unless both do."""
    networks = {"policy": policy.observes, "value function": policy.value_observes}
    readers = [name for name, keys in networks.items() if not keys or str(leaf.path[0]) in keys]
    if leaf.kind == "mask" or len(readers) == len(networks):
        return ""
    return f", for the {readers[0]} alone" if readers else ", for neither network"


def _reading(leaf: Leaf) -> str:
    if leaf.kind == "image":
        channels, height, width = leaf.image_shape
        place = "last" if leaf.channels_last else "first"
        return f"an image of {height} by {width}" + f", with {channels} channels {place}" * (channels > 1)
    noun = "choice" if leaf.kind == "category" else "plain number"
    text = f"{leaf.width:,} {noun}{'s' * (leaf.width > 1)}"
    if leaf.origin:
        text += f", {np.count_nonzero(leaf.origin):,} of them counted from the first value seen"
    return "the action mask" if leaf.kind == "mask" else text


def _choices(space: Discrete | MultiDiscrete | MultiBinary) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each element's number of choices, and its first."""
    if isinstance(space, MultiBinary):
        count = int(np.prod(space.shape))
        return (2,) * count, (0,) * count
    sizes = space.n if isinstance(space, Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _shape(space: Space) -> tuple[int, ...]:
    return tuple(int(side) for side in space.shape or ())
