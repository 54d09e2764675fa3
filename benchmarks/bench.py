"""Measure the figures that guard speed and memory, and show them beside the last recorded ones."""

import argparse
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import vmpo
from benchmarks import bare, results
from benchmarks.learner import update
from benchmarks.physics import stepping
from benchmarks.results import Row
from benchmarks.scale import coordination
from benchmarks.training import history, memory, speed

NAME = "bench"
Figures = dict[str, float]


def physics(budget: float) -> Figures:
    sizes = {bare.NAME: (1, 6000), "lanes float32": (1024, 125), "make_vector_env": (1024, 5)}
    cases = [stepping.Case(name, "Ant-v5", envs, int(steps * budget) or 1) for name, (envs, steps) in sizes.items()]
    yardstick, lanes, on_mujoco = (row["steps/s"] for row in stepping.measure(cases))
    return {
        "bare mj_step on one core, steps/s": yardstick,
        "Ant in lanes, times bare": lanes / yardstick,
        "Ant on MuJoCo, times bare": on_mujoco / yardstick,
    }


def learner(budget: float) -> Figures:
    figures = {}
    for preset, updates in {"ant-local": 40, "ant": 10}.items():
        products, eager = update.time_eager(preset, int(updates * budget) or 1)
        figures[f"an update of {preset}, ms"] = eager
        figures[f"an update of {preset}, times its bare products"] = eager / products
    return figures


def training(budget: float) -> Figures:
    contenders = (bare.NAME, "ant-local", "ant-local, sync")
    seconds = max(speed.SECONDS * budget, 5)  # a speed needs several rounds
    turns = [[speed.steps_per_second(each, seconds) for each in contenders] for _ in range(2)]
    yardstick, in_async, in_sync = np.mean(turns, axis=0)
    return {
        "bare mj_step on all cores, steps/s": yardstick,
        "training ant-local, times bare": in_async / yardstick,
        "training ant-local in sync, times bare": in_sync / yardstick,
    }


def peak_memory(_budget: float) -> Figures:
    return {"two rounds of ant, peak GB": memory.measure()["peak GB (PSS)"]}


def long_history(budget: float) -> Figures:
    with TemporaryDirectory() as folder:
        settings = history.SETTINGS | {"run.total_steps": 100_000, "run.dir": Path(folder, "run")}
        run = vmpo.train(vmpo.load_config("ant-local", settings), quiet=True)
        history.lengthen(run, int(history.LONG * budget))
        history.one_more_round(run)  # fills the mirror
        seconds, megabytes = history.one_more_round(run)
    return {"resuming a long history, seconds": seconds, "resuming a long history, peak MB": megabytes}


def driver(_budget: float) -> Figures:
    row = coordination.measure(samplers=8, cores=1)
    return {"the driver, ms a ticket": row["driver's CPU, ms a ticket"][-1]}


PARTS = {part.__name__: part for part in (physics, learner, training, peak_memory, long_history, driver)}


def measure(part: str, budget: float) -> Figures:
    """In a new process, so that one part's threads, memory and Ray cannot affect the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(PARTS[part], budget).result()


def last_recorded() -> tuple[str, Figures]:
    """The recorded figures, with a sentence on where they are from: this kind of machine, if it has any."""
    recorded = results.from_all_machines(NAME)
    if not recorded:
        return "Nothing is recorded yet.", {}
    own = recorded.get(results.path_of(NAME))
    result = own or next(iter(recorded.values()))
    where = "this kind of machine" if own else "ANOTHER kind of machine"
    changes = ", with uncommitted changes" if result["uncommitted changes"] else ""
    origin = f"Recorded on {where} ({result['hardware']}), at commit {result['commit']!s:.7}{changes}."
    return origin, {row["figure"]: row["value"] for row in result["rows"]}


def beside(row: Row, recorded: Figures) -> dict[str, str]:
    cells = {"figure": row["figure"], "now": f"{row['value']:,g}"}
    if before := recorded.get(row["figure"]):
        cells |= {"recorded": f"{before:,g}", "change": f"{row['value'] / before - 1:+.0%}"}
    return cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--budget", type=float, default=1.0, help="below 1, most parts are shorter, and rougher")
    parser.add_argument("--record", action="store_true", help="save the figures as this kind of machine's")
    options = parser.parse_args()
    if options.record and (options.budget != 1 or options.only != list(PARTS)):
        parser.error("only a whole run, with the whole budget, can be recorded")

    rows, failed = [], []
    for part in options.only:
        print(f"measuring {part}", file=sys.stderr)
        try:
            figures = measure(part, options.budget)
        except Exception:  # the other parts' figures are still worth seeing
            traceback.print_exc()
            failed.append(part)
        else:
            rows += [{"figure": name, "value": float(f"{value:.3g}")} for name, value in figures.items()]

    origin, recorded = last_recorded()
    results.show([beside(row, recorded) for row in rows])
    print(f"\n{origin}")
    if failed:
        print(f"These parts failed, so nothing was saved: {', '.join(failed)}")
    elif options.record:
        results.write(NAME, rows)
        print(f"Saved as {results.path_of(NAME).name}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
