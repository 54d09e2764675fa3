"""Train `ant-local` while killing a sampler every 15 seconds, and the learner and the driver twice each."""

import argparse
import random
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks import processes, results
from vmpo.config.loading import load_config
from vmpo.storage.metrics import read_lines

STEPS = load_config("ant-local").run.total_steps
SAMPLER_SECONDS = 15
KILLS = [(0.15, "learner"), (0.35, "driver"), (0.55, "learner"), (0.75, "driver")]  # at these shares of the budget


def main(run: Path) -> None:
    driver, kills = processes.start("train", "ant-local", "--run.dir", run), list(KILLS)
    memory: list[tuple[float, float]] = []
    next_sampler, samplers_killed, left_behind = time.monotonic() + SAMPLER_SECONDS, 0, 0
    while driver.poll() is None:
        time.sleep(5)
        lines = read_lines(run / "metrics.jsonl")
        spent = lines[-1]["env_steps"] / STEPS if lines else 0
        memory.append((spent, processes.gigabytes(driver)))
        if time.monotonic() > next_sampler and (samplers := processes.actors(driver, "Sampler")):
            random.choice(samplers).kill()
            next_sampler, samplers_killed = time.monotonic() + SAMPLER_SECONDS, samplers_killed + 1
        if not kills or spent < kills[0][0]:
            continue
        if kills.pop(0)[1] == "learner":
            processes.actors(driver, "Learner")[0].kill()
        else:
            family = processes.family(driver)
            driver.kill()
            left_behind += sum(each.status() != psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, 3)[1])
            driver = processes.start("resume", run)
    if driver.returncode:
        raise SystemExit(driver.returncode)

    lines, score = read_lines(run / "metrics.jsonl"), processes.score(run)
    fifths = [[size for spent, size in memory if min(int(5 * spent), 4) == fifth] for fifth in range(5)]
    row = {
        "env steps": lines[-1]["env_steps"],
        "return": round(score["return_mean"]),
        "samplers killed": samplers_killed,
        "learners and drivers killed": len(KILLS) - len(kills),
        "processes left behind": left_behind,
        "one curve": [line["round"] for line in lines] == list(range(1, len(lines) + 1)),
        "median GB in each fifth": [round(float(np.median(sizes)), 2) for sizes in fifths],
    }
    results.save("faults", [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a new run folder")
    main(parser.parse_args().run)
