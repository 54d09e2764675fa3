"""How often `vmpo compare` names a winner, on any measure, between equal arms on an env whose reward is all noise."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import results, study  # noqa: F401, since study puts the tests' envs on the path
from benchmarks.comparisons.run import read_table
from vmpo import cli

COMPARISONS, SEEDS = 200, 3
# Actions make no difference in this env, so one short round is all the training that it needs.
FLAGS = "--env.id misleading_envs:Coin --vary env.kwargs.skip=0,1 --cluster.backend inline --run.total_steps 1 "
FLAGS += "--batch.unroll_length 4 --batch.epochs 1"


def names_a_winner(first_seed: int) -> bool:
    with TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
        if status := cli.main(["compare", *FLAGS.split(), "--run.seed", str(first_seed), "--out", out]):
            raise SystemExit(status)
        return any(row["better"] for row in read_table(Path(out, "differences.csv")))


if __name__ == "__main__":
    winners = [seed for seed in range(1000, 1000 + SEEDS * COMPARISONS, SEEDS) if names_a_winner(seed)]
    results.save("equal_arms", [{"comparisons": COMPARISONS, "with a winner": len(winners), "first seeds": winners}])
