"""Train Stable-Baselines3's PPO on each physics, and draw it beside the runs that `ant.py` recorded."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.peers import venvs

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "ant-race.png"


def train_peer(flags: str) -> dict[str, Any]:
    outcome = venvs.run("sb3", flags)
    physics = "in lanes" if "--lanes" in flags else "on mujoco.batch" if "--batch" in flags else "on gymnasium's envs"
    return {"physics": physics} | outcome | {"steps/s": round(outcome["steps/s"])}


def draw() -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    panel = figure.subplots()
    contenders = {"vmpo, ant-local": results.load("ant")}
    contenders |= {f"Stable-Baselines3 PPO, {row['physics']}": [row] for row in results.load("ant_sb3")}
    for colour, (label, rows) in enumerate(contenders.items()):
        for number, row in enumerate(rows):
            seconds, _, returns = np.transpose(row[results.CURVE])
            panel.plot(seconds, returns, "o-", color=f"C{colour}", markersize=4, label=None if number else label)
    panel.set(xlabel="seconds of training on two cores", ylabel="evaluation return", title="Ant-v5, scored on MuJoCo")
    panel.set_xlim(left=0)
    panel.set_ylim(bottom=0)
    panel.grid(alpha=0.3)
    panel.legend(loc="lower right")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="append", help="flags for peers/sb3_ppo.py, once a run. Without, only draw")
    if runs := parser.parse_args().peer:
        results.save("ant_sb3", [train_peer(flags) for flags in runs], peers=venvs.pins())
    draw()
