"""Train with other classes in place of the Ray actors' own."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from unittest.mock import patch

from vmpo.runtime.on_ray import actors, ray_host


def replacing_actors(**stand_ins: type) -> AbstractContextManager[object]:
    """The actors' module itself stays as it is, since a script's subclasses pickle their bases by name."""
    return patch.object(ray_host, "actors", SimpleNamespace(**vars(actors) | stand_ins))
