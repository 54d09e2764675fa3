"""One run of a comparison, and what its folder holds."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from vmpo.config import Config
from vmpo.policy.evaluation import variance_of_mean
from vmpo.storage.checkpoints import saved_rounds
from vmpo.storage.folder import read_config
from vmpo.storage.metrics import Line, read_rounds
from vmpo.studies.curves import FINAL_SCORE, evaluation_curve, kept_scores
from vmpo.studies.measures import Outcome
from vmpo.studies.timing_conditions import Conditions, conditions_of

_LAG = "sync/unrolls_at_lag_"


@dataclass(eq=False)
class Run:
    """One seed of one arm. Read its cached properties only after it has ended."""

    arm: str
    varied: dict[str, str]
    config: Config
    label: str = ""  # on the console, as in [2 of 6]
    error: str = ""

    @property
    def folder(self) -> Path:
        return Path(self.config.run.dir)

    @property
    def seed(self) -> int:
        return self.config.run.seed

    def score(self) -> dict[str, Any] | None:
        """The final score, or None if not yet scored on its own seed. With no checkpoint, an older score counts."""
        path = self.folder / FINAL_SCORE
        score = json.loads(path.read_bytes()) if path.exists() else None
        return score if score and ("seed" in score or not saved_rounds(self.folder)) else None

    @cached_property
    def lines(self) -> list[Line]:
        return read_rounds(self.folder)

    @cached_property
    def outcome(self) -> Outcome | None:
        """None if the run failed."""
        if not ((score := self.score()) and self.lines):
            return None
        curve = evaluation_curve(self.folder, self.lines)
        earlier = [each["variance_of_mean"] for each in kept_scores(self.folder)][: len(curve.values) - 1]
        return Outcome(curve, np.array([*earlier, variance_of_mean(score)]))

    @property
    def ran_out_of_time(self) -> bool:
        return bool(self.lines) and 0 < self.config.run.max_seconds <= self.lines[-1]["seconds"]

    @cached_property
    def episodes(self) -> int:
        """How many episodes finished in training. Earlier releases logged that number as `episode/count`."""
        return sum(line["episode/ended" if "episode/ended" in line else "episode/count"] for line in self.lines)

    @cached_property
    def lags(self) -> Counter[int]:
        """How many unrolls were trained on at each lag."""
        lags: Counter[int] = Counter()
        for line in self.lines:
            lags.update({int(key.removeprefix(_LAG)): count for key, count in line.items() if key.startswith(_LAG)})
        return lags

    @cached_property
    def conditions(self) -> list[Conditions]:
        recorded = conditions_of(self.folder)
        shared_a_cluster = any(each.on_cluster and each.parallel > 1 for each in recorded)
        wanted = read_config(self.folder).cluster.samplers if shared_a_cluster else 0
        if any(line["samplers/alive"] < wanted for line in self.lines):
            return [each._replace(crowding="a run had fewer samplers than its share for a time") for each in recorded]
        return recorded


def by_arm(runs: list[Run]) -> dict[str, list[Run]]:
    return {run.arm: [other for other in runs if other.arm == run.arm] for run in runs}
