"""Train `ant-local` on three Ray nodes while its parts are killed and its mirror comes and goes, then undisturbed."""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import processes, results
from vmpo.storage.metrics import last_round, read_rounds

sys.path.append(str(Path(__file__).parents[2] / "tests" / "helpers"))
from ray_cluster import Cluster

FAULTS = {"sampler": 5, "mirror": 3, "node": 2, "learner": 2, "driver": 2}  # how many of each in one shuffled deck
GAP_SECONDS = (10, 40)
CALM_END = 0.97  # from this share of the budget on, nothing is killed and the mirror is there


class Soak:
    """One run, and the faults that it can be dealt."""

    def __init__(self, cluster: Cluster, folder: Path, seed: int) -> None:
        self.cluster, self.run, self.store, self.random = cluster, folder / "run", folder / "store", random.Random(seed)
        self.workers = [cluster.add(1) for _ in range(3)][1:]  # a run does not outlive Ray's head
        (folder / "up").mkdir()
        (folder / "down").touch()  # nothing can be read or written below a file
        self.store.symlink_to("up")
        self.keys = ["--cluster.address", cluster.address, "--cluster.samplers", 2, "--run.seed", seed]

    def start(self, *arguments: object) -> None:
        self.driver = processes.start(*arguments, env=self.cluster.env)

    def deal(self, fault: str) -> bool:
        """Returns whether there was something to kill."""
        if fault == "mirror":
            self.point_store("down" if self.store.is_dir() else "up")
        elif fault == "node":
            self.cluster.order(remove=self.workers.pop(self.random.randrange(2))["id"])
            self.workers.append(self.cluster.add(1))
        elif fault == "driver":
            self.driver.kill()
            self.driver.wait()
            self.start("resume", self.run)
        elif actors := processes.actors(psutil.Process(), fault.title()):
            with suppress(psutil.NoSuchProcess):
                self.random.choice(actors).kill()
        else:
            return False
        return True

    def point_store(self, target: str) -> None:
        (link := self.store.with_name("next")).symlink_to(target)
        link.replace(self.store)

    def suffer(self, seconds: float) -> dict[str, Any]:
        budget = ["--run.max_seconds", seconds, "--run.total_steps", 1e12, "--run.mirror", self.store / "run"]
        self.start("train", "ant-local", *self.keys, *budget, "--run.dir", self.run)
        deck: list[str] = []
        dealt, fifths, due = Counter[str](), [[] for _ in range(5)], time.monotonic() + GAP_SECONDS[1]
        while self.driver.poll() is None:
            time.sleep(3)
            if not (spent := last_round(self.run).get("seconds", 0) / seconds):
                continue
            fifths[min(int(5 * spent), 4)].append(processes.gigabytes(psutil.Process()))
            if spent > CALM_END:
                self.point_store("up")
            elif time.monotonic() > due:
                deck = deck or self.random.sample(list(FAULTS), sum(FAULTS.values()), counts=FAULTS.values())
                if self.deal(deck[-1]):
                    dealt[deck.pop()] += 1
                    due = time.monotonic() + self.random.uniform(*GAP_SECONDS)
        return {"faults": dict(dealt), "median GB in each fifth": [round(float(np.median(each)), 2) for each in fifths]}

    def outcome(self, run: Path) -> dict[str, Any]:
        if self.driver.wait():
            raise subprocess.CalledProcessError(self.driver.returncode, self.driver.args)
        lines = read_rounds(run)
        in_order = all(all(np.diff([line[key] for line in lines]) > 0) for key in ("env_steps", "seconds"))
        return {
            "env steps": lines[-1]["env_steps"],
            "seconds": round(lines[-1]["seconds"]),
            "return": round(processes.score(run, 100)["return_mean"]),
            "one curve": in_order and [line["round"] for line in lines] == list(range(1, len(lines) + 1)),
        }


def main(folder: Path, seed: int, seconds: float) -> None:
    folder.mkdir(parents=True)
    with closing(Cluster(folder)) as cluster:
        soak = Soak(cluster, folder, seed)
        rows = [{"run": "with faults"} | soak.suffer(seconds) | soak.outcome(soak.run)]
        steps, fetched, calm = rows[0]["env steps"], folder / "fetched", folder / "undisturbed"

        further = ["--run.max_seconds", 0, "--run.total_steps", steps + 100_000]
        soak.start("resume", f"file://{soak.store}/run", "--run.dir", fetched, *further)
        rows.append({"run": "resumed from its mirror"} | soak.outcome(fetched))
        before, after = (read_rounds(run) for run in (soak.run, fetched))
        rows[-1]["one curve"] &= after[: len(before)] == before

        soak.start("train", "ant-local", *soak.keys, "--run.total_steps", steps, "--run.dir", calm)
        rows.append({"run": "undisturbed"} | soak.outcome(calm))
    results.save("soak", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the runs and the mirror")
    parser.add_argument("--seed", type=int, default=101, help="of the run and of its faults")
    parser.add_argument("--seconds", type=float, default=1200, help="of training with faults")
    options = parser.parse_args()
    main(options.folder.absolute(), options.seed, options.seconds)
