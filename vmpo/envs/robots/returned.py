"""Checks of what a task's methods return. Each error names the method."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import mujoco
import numpy as np

from vmpo.envs.robots.task import Task
from vmpo.errors import EnvError


class Returned:
    def __init__(self, task: Task, count: int) -> None:
        self._task, self._count = task, count

    def model(self) -> mujoco.MjModel:
        if not callable(self._task.model):
            raise self._error("model", "must stay a method. Keep an MjModel under another name, or use sim.model")
        if not isinstance(model := self._task.model(), mujoco.MjModel):
            raise self._error("model", f"returned a {type(model).__name__}, and should return a mujoco.MjModel")
        return model

    def time_limit(self) -> int | None:
        for name, may_be_none in (("frame_skip", False), ("max_episode_steps", True)):
            value = getattr(self._task, name)
            if not (isinstance(value, Integral) and int(value) >= 1) and not (may_be_none and value is None):
                raise self._error(name, f"is {value!r}, and should be a whole number of at least 1")
        return self._task.max_episode_steps

    def observations(self, given: Any, judged: np.ndarray) -> Any:
        """`judged` [N] marks the envs whose numbers must be finite."""
        parts = self._arrays("observe", given, is_flat=False)
        self.require_finite("observe", _quoted(parts), judged)
        return parts if isinstance(given, Mapping) else parts[""]

    def reward(self, given: Any, judged: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The sum, and the terms if there are any."""
        terms, total = self._arrays("reward", given), np.zeros(self._count)
        for values in terms.values():
            total += values
        if not np.isfinite(total.sum()):
            self.require_finite("reward", _quoted(terms), judged)
        return total, terms if isinstance(given, Mapping) else {}

    def flags(self, given: Any) -> np.ndarray:
        flags = self._array("terminated", "", given, is_flat=True)
        if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
            raise self._error("terminated", f"returned {flags[~np.isin(flags, (0, 1))][0]}, and should give booleans")
        return flags.astype(bool, copy=False)

    def info(self, given: Any) -> dict[str, np.ndarray]:
        if not isinstance(given, Mapping):
            raise self._error("info", f"returned a {type(given).__name__}, and should return a dict")
        return self._arrays("info", given)

    def require_finite(self, method: str, parts: Mapping[str, np.ndarray], judged: np.ndarray) -> None:
        for name, values in parts.items():
            if not np.isfinite(values).all() and not np.isfinite(wrong := values[judged]).all():
                place = np.argwhere(~np.isfinite(wrong))[0]
                where = f" in {name}" if name else ""
                where += f" at index {', '.join(map(str, place[1:]))}" if len(place) > 1 else ""
                raise self._error(method, f"gave {wrong[tuple(place)]}{where}, and should give finite numbers")

    def _arrays(self, method: str, given: Any, is_flat: bool = True) -> dict[str, np.ndarray]:
        parts = given if isinstance(given, Mapping) else {"": given}
        return {name: self._array(method, name, values, is_flat) for name, values in parts.items()}

    def _array(self, method: str, name: str, given: Any, is_flat: bool) -> np.ndarray:
        # One number may stand for all envs. If it is NumPy's, it is more likely a sum that lacks its axis.
        if is_flat and type(given) in (bool, int, float):
            return np.full(self._count, given)
        under = f" under {name!r}" if name != "" else ""
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            raise self._error(method, f"returned {given!r:.60}{under}, and should return an array of numbers")
        if (values.shape if is_flat else values.shape[:1]) != (self._count,):
            wanted = f"({self._count},), a value" if is_flat else f"({self._count}, ...), a row"
            raise self._error(
                method,
                f"returned the shape {values.shape}{under}, and should return {wanted} for each env in the batch",
            )
        return values

    def _error(self, method: str, problem: str) -> EnvError:
        return EnvError(f"{type(self._task).__name__}.{method} {problem}")


def _quoted(parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name and repr(name): values for name, values in parts.items()}
