"""What a real lag of 1, 4 and 16 rounds costs `ant-local`, with and without `loss.lag_correction`."""

from typing import Any

import numpy as np

from benchmarks.returns import study
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

# Inline, two samplers make two rounds for each that is trained, so the queue fills and the lag stays at its bound.
SHARED = {"run.total_steps": 3_000_000, "cluster.samplers": 2}
ARMS: dict[str, dict[str, Any]] = {"sync": SHARED | {"sync.mode": "sync"}}
for lag in (1, 4, 16):
    ARMS[f"lag {lag}"] = stale = SHARED | {"sync.mode": "async", "sync.max_lag": lag}
    if lag > 1:
        ARMS[f"lag {lag}, no lag correction"] = stale | {"loss.lag_correction": False}


def measure(policy: Policy, lines: Lines) -> dict[str, float]:
    lag = float(np.mean([line["sync/lag_mean"] for line in lines]))
    return {"return": evaluate(policy, 30).summary()["return_mean"], "mean lag": lag}


if __name__ == "__main__":
    study.run("lag", "ant-local", ARMS, range(101, 104), measure)
