"""Train Stable-Baselines3's PPO on Ant-v5, and draw it beside the runs that `score_runs.py ant` recorded."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import peer
import results

PICTURE = Path(__file__).parents[1] / "docs" / "pictures" / "ant-race.png"


def draw() -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    panel = figure.subplots()
    contenders = {"ant": "vmpo, ant-local", "ant_sb3": "Stable-Baselines3 PPO"}
    for colour, (name, label) in enumerate(contenders.items()):
        for number, row in enumerate(results.load(name)):
            seconds, _, returns = np.transpose(row[results.CURVE])
            panel.plot(seconds / 60, returns, "o-", color=f"C{colour}", markersize=4, label=None if number else label)
    panel.set(xlabel="minutes of training on two cores", ylabel="return of the mode, 10 episodes", title="Ant-v5")
    panel.set_xlim(left=0)
    panel.set_ylim(bottom=0)
    panel.grid(alpha=0.3)
    panel.legend(loc="lower right")
    figure.savefig(PICTURE, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the flags for peers/sb3_ppo.py. Without them, only draw")
    if flags := parser.parse_args().peer:
        outcome = peer.run("sb3", flags)
        results.save("ant_sb3", [outcome | {"steps/s": round(outcome["steps/s"])}], peers=peer.pins())
    draw()
