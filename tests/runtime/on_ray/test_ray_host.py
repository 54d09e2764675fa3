"""Ray's own kinds of error, as the supervisor gets them. No Ray starts."""

from unittest.mock import Mock

import pytest
from ray.exceptions import GetTimeoutError, RayTaskError

from vmpo.errors import EnvError, InputError
from vmpo.runtime.on_ray.ray_host import _outcome


@pytest.mark.parametrize("kind", [EnvError, InputError, MemoryError])
def test_what_a_role_raised_comes_back_with_its_traceback(kind):
    raised = kind("jammed")
    error = RayTaskError("sample", "Traceback\n  in step\njammed", raised, proctitle="ray::S", pid=1, ip="127.0.0.1")
    failure = _outcome(Mock(side_effect=error.as_instanceof_cause()))
    assert failure.raised is raised
    assert "in step" in failure.cause


def test_a_loss_is_told_in_one_line():
    assert _outcome(Mock(side_effect=GetTimeoutError("too late\nmore"))) == ("GetTimeoutError: too late", None)
