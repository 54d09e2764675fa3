"""Raw observations as a sampler would store them."""

from vmpo.data.checks import parts_from_env
from vmpo.data.spaces import Unstacked


def stored(spaces, raw, count=None):
    """One observation, or with `count` a batch as a vector env gives it."""
    out = spaces.layout.empty(count or 1)
    spaces.layout.store(parts_from_env(spaces.leaves, raw if count else Unstacked([raw]), count or 1), out)
    return out
