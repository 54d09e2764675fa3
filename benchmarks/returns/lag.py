"""What a real lag of 4 or 16 rounds costs `ant-local`, over its whole budget."""

from pathlib import Path

import numpy as np

import vmpo
from benchmarks import study

# Inline, two samplers make two rounds for each that is trained, so the queue fills and the lag stays at its bound.
SHARED = {"cluster.samplers": 2, "env.group_size": 512, "learner.threads": 1}
ARMS: dict[str, study.Settings] = {"sync": SHARED | {"sync.mode": "sync"}}
ARMS |= {f"lag {lag}": SHARED | {"sync.mode": "async", "sync.max_lag": lag} for lag in (4, 16)}


def measure(run: Path) -> study.Figures:
    lag = np.mean([line["sync/lag_mean"] for line in vmpo.read_metrics(run)])
    return {"return": vmpo.evaluate(run, 64)["return_mean"], "mean lag": lag}


if __name__ == "__main__":
    study.main(__doc__, study.Study("lag", ARMS, range(101, 104), study.training(measure, "ant-local")))
