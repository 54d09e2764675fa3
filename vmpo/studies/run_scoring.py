"""Score a run that has ended: its last policy, and the weights that it kept along its way."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace

from vmpo.errors import FaultError, say
from vmpo.networks.modes import own_threads
from vmpo.policy.evaluation import scores_of, variance_of_mean
from vmpo.policy.trained import Policy
from vmpo.roles.evaluator import Evaluator
from vmpo.storage.checkpoints import Checkpoint, DamagedError
from vmpo.storage.folder import CURVE_WEIGHTS
from vmpo.storage.metrics import Line
from vmpo.storage.reading import find_checkpoint
from vmpo.studies.curves import CURVE_SCORES, FINAL_SCORE
from vmpo.studies.runs import Run
from vmpo.system.files import write_atomically

FINAL_EPISODES = 30


@own_threads(1)  # the batches are tiny, and where a core is taken, threads that wait for each other are far slower
def score_run(run: Run) -> None:
    """The final score is written last, since it marks the run as done."""
    say(f"{run.label} scoring {run.arm}, seed {run.seed}")
    policy = Policy(replace(find_checkpoint(run.folder), config=run.config))
    score, sampled = scores_of(policy, FINAL_EPISODES, run.seed)
    if (run.folder / CURVE_WEIGHTS).is_dir() and not (run.folder / CURVE_SCORES).exists():
        write_atomically(run.folder / CURVE_SCORES, json.dumps(list(_curve_scores(run)), indent=2).encode())
    shutil.rmtree(run.folder / CURVE_WEIGHTS, ignore_errors=True)
    write_atomically(run.folder / FINAL_SCORE, json.dumps(score | {"seed": run.seed, "stochastic": sampled}).encode())


def _curve_scores(run: Run) -> Iterator[Line]:
    """The evaluator draws its episodes from the seed and the round, so no two points share any."""
    for path in sorted((run.folder / CURVE_WEIGHTS).glob("*.pt")):
        try:
            kept = Checkpoint.read(path)
            score = Evaluator(run.config, kept.spaces).evaluate(kept.weights()).summary()
        except (DamagedError, FaultError) as error:  # one bad point should not cost a run that has trained
            say(f"warning: the curve of {run.folder} lacks a point: {error}")
            continue
        when = {"env_steps": kept.counters.env_steps, "seconds": kept.counters.seconds}
        yield when | {"return_mean": score["return_mean"], "variance_of_mean": variance_of_mean(score)}
