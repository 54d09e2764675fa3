"""What a real lag of 1, 4 and 16 rounds costs `ant-local`, with and without the corrections for stale data."""

from typing import Any

import numpy as np

import vmpo
from benchmarks.returns import study
from vmpo.policy.scoring import evaluate
from vmpo.policy.trained import Policy
from vmpo.studies.curves import Lines

# Inline, two samplers make two rounds for each that is trained, so the queue fills and the lag stays at its bound.
SHARED = {"run.total_steps": 3_000_000, "cluster.samplers": 2}
EPS_MEAN = vmpo.load_config("ant-local").loss.eps_mean
CORRECTIONS = {
    "none": {"loss.importance_weights": False, "loss.vtrace": False},
    "importance weights": {"loss.importance_weights": True, "loss.vtrace": False},
    "both": {"loss.importance_weights": True, "loss.vtrace": True},
}
ARMS: dict[str, dict[str, Any]] = {"sync": SHARED | {"sync.mode": "sync", "loss.vtrace": False}}
for lag in (1, 4, 16):
    stale = SHARED | {"sync.mode": "async", "sync.max_lag": lag}
    ARMS |= {f"lag {lag}, {name}": stale | keys for name, keys in CORRECTIONS.items()}
    if lag > 1:
        ARMS[f"lag {lag}, both, eps_mean / lag"] = stale | CORRECTIONS["both"] | {"loss.eps_mean": EPS_MEAN / lag}


def measure(policy: Policy, lines: Lines) -> dict[str, float]:
    lag = float(np.mean([line["sync/lag_mean"] for line in lines]))
    return {"return": evaluate(policy, 30).summary()["return_mean"], "mean lag": lag}


if __name__ == "__main__":
    study.run("lag", "ant-local", ARMS, range(101, 106), measure)
