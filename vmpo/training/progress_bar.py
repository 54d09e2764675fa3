"""What a person sees of a run: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections import deque
from datetime import timedelta
from typing import Self

from rich import progress

from vmpo.config import Config
from vmpo.errors import say

_LINE_SECONDS = 10.0
_SMOOTHED_ROUNDS = 20
_SMOOTHED_EPISODES = 100


class ProgressBar:
    def __init__(self, config: Config, quiet: bool) -> None:
        self.run, self.quiet = config.run, quiet
        self._recent: deque[dict[str, float]] = deque(maxlen=_SMOOTHED_ROUNDS)
        self._score: float | None = None
        self._returns: deque[tuple[float, float]] = deque()  # each round's count of episodes, and their mean
        self._printed = -_LINE_SECONDS
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=None),
            progress.TextColumn("{task.description}", markup=False),
            auto_refresh=False,
            disable=quiet or not sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("starting", total=1.0)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        if not self.quiet:
            say(text)

    def show(self, line: dict[str, float], spent: float) -> None:
        if self._recent and line["round"] <= self._recent[-1]["round"]:
            self._recent.clear()  # the run went back to a checkpoint
        self._recent.append(line)
        self._score = line.get("eval/return", self._score)
        if "episode/return" in line:
            self._returns.append((line["episode/count"], line["episode/return"]))
            while sum(count for count, _ in self._returns) - self._returns[0][0] >= _SMOOTHED_EPISODES:
                self._returns.popleft()
        now, period = time.monotonic(), _LINE_SECONDS if self._bar.disable else 0.1
        if now - self._printed < period and spent < 1:
            return
        self._printed = now
        text = f"{min(spent, 1):4.0%}  {self._describe(line)}"
        if self._bar.disable:
            self.say(text)
        else:
            self._bar.update(self._task, completed=spent, description=text, refresh=True)

    def _describe(self, line: dict[str, float]) -> str:
        oldest, speed = self._recent[0], line["speed/steps_per_second"]
        if oldest is not line:
            speed = (line["env_steps"] - oldest["env_steps"]) / (line["seconds"] - oldest["seconds"])
        left = (self.run.total_steps - line["env_steps"]) / max(speed, 1)
        if self.run.max_seconds:
            left = min(left, self.run.max_seconds - line["seconds"])
        parts = [f"{line['env_steps']:,} steps", f"{speed:,.0f} steps/s"]
        episodes = sum(count for count, _ in self._returns)
        mean_return = sum(count * mean for count, mean in self._returns) / episodes if episodes else None
        parts.append(f"return {_rounded(mean_return)}")
        if self._score is not None:
            parts.append(f"eval {_rounded(self._score)}")
        parts += [
            f"lag {line['sync/lag_mean']:.1f}",
            f"{timedelta(seconds=round(min(max(left, 0), 1e12)))} left",
        ]
        return "  ".join(parts)


def _rounded(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
