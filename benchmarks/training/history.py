"""What a long history costs: a resume and a mirror's passes at 100,000 rounds, beside the same at 100."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

import vmpo
from benchmarks import results
from vmpo.storage.checkpoints import newest_checkpoint, save_round, saved_rounds
from vmpo.storage.metrics import MetricsLog, last_round
from vmpo.training.launch import resume

SHORT, LONG, RESUMES, MIRRORED_SECONDS = 100, 100_000, 3, 65
SETTINGS = {"cluster.backend": "inline", "eval.every_steps": 0, "learner.final_lr_fraction": 1.0}
SETTINGS |= {"loss.final_eps_fraction": 1.0}
# A child's ru_maxrss starts at its parent's size, so it has to report its own peak.
WITH_STATUS = "import sys, vmpo.cli; sys.exit(vmpo.cli.main() or print(open('/proc/self/status').read()))"
traffic = Counter[str]()


class CountingStore(MemoryFileSystem):
    """Like an object store, it cannot append."""

    protocol = "counting"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return super()._strip_protocol(path.removeprefix("counting:/"))

    def pipe_file(self, path: str, value: bytes, **options: Any) -> None:
        traffic["checkpoints" if "/checkpoints/" in path else "the rest"] += len(value)
        traffic["new checkpoints"] += "/round-" in path
        super().pipe_file(path, value, **options)


def lengthen(run: Path, rounds: int) -> None:
    """Repeat the last line until the log has the given length, and move the checkpoint to its end."""
    last, saved, totals = last_round(run), newest_checkpoint(run), ("round", "env_steps", "seconds")
    log = MetricsLog(run, saved.config, start=1)
    for number in range(last["round"] + 1, rounds + 1):
        log.add(last | {key: last[key] * number // last["round"] for key in totals})
    counters = {key: last_round(run)[key] for key in totals}
    save_round(run, replace(saved, counters=replace(saved.counters, **counters)))


def one_more_round(run: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of a whole `vmpo resume`, with a mirror in another folder."""
    steps, started = last_round(run)["env_steps"] + 1, time.perf_counter()
    flags = ["resume", str(run), "--run.total_steps", str(steps), "--run.mirror", f"{run}-mirror"]
    status = subprocess.check_output([sys.executable, "-c", WITH_STATUS, *flags], text=True)
    return round(time.perf_counter() - started, 2), round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def mirror_passes(run: Path) -> dict[str, float]:
    """Megabytes for each new checkpoint, once the store holds the history."""
    for seconds in (1, MIRRORED_SECONDS):
        traffic.clear()
        budget = {"run.total_steps": 1e12, "run.max_seconds": last_round(run)["seconds"] + seconds}
        resume(run, budget | {"run.mirror": f"counting://{run.name}"}, quiet=True)
    count = traffic.pop("new checkpoints")
    return {f"MB sent a checkpoint: {kind}": round(traffic[kind] / count / 1e6, 2) for kind in sorted(traffic)}


def main(folder: Path) -> None:
    fsspec.register_implementation("counting", CountingStore)
    steps = (SHORT - 0.5) * 16_384
    trained = vmpo.train(
        vmpo.load_config("ant-local", SETTINGS | {"run.total_steps": steps, "run.dir": folder / "run"})
    )
    runs, rows = {rounds: folder / str(rounds) for rounds in (SHORT, LONG)}, {}
    for rounds, run in runs.items():
        lengthen(shutil.copytree(trained, run), rounds)
        history = sum(path.stat().st_size for path in run.iterdir() if path.is_file())
        one_more_round(run)  # fills the mirror
        seconds, megabytes = zip(*(one_more_round(run) for _ in range(RESUMES)), strict=True)
        rows[rounds] = {"rounds": rounds, "MB of history": round(history / 1e6, 1)}
        rows[rounds] |= {"seconds to resume": list(seconds), "peak MB": list(megabytes)}
        rows[rounds]["MB a checkpoint"] = round(saved_rounds(run)[0].stat().st_size / 1e6, 2)
    results.save("history", [rows[rounds] | mirror_passes(run) for rounds, run in runs.items()])


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
