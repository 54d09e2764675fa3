"""Search for a learning rate and a trust region with Ray Tune, which stops the poor trials early."""

from pathlib import Path

from ray import tune

import vmpo
from vmpo.runtime.backends import connection

TRIALS, STEPS = 8, 40_000
BASE = {"env.id": "CartPole-v1", "run.total_steps": STEPS, "cluster.backend": "inline", "learner.threads": 1}
SPACE = {"learner.lr": tune.loguniform(1e-5, 1e-2), "loss.eps_categorical": tune.loguniform(1e-4, 1e-1)}


def report(metrics):
    if "episode/return" in metrics:
        tune.report(metrics)  # to stop a trial, Tune raises from here, and vmpo saves the run


def trial(settings, folder):
    own = {"run.dir": folder / tune.get_context().get_trial_id()}
    vmpo.train(vmpo.load_config(None, BASE | settings | own), quiet=True, on_round=report)


if __name__ == "__main__":
    folder = Path("runs/search").absolute()
    # max_t is out of reach, so that a good trial ends by itself, with its last evaluation.
    scheduler = tune.schedulers.ASHAScheduler(time_attr="env_steps", max_t=2 * STEPS, grace_period=10_000)
    # vmpo's own private Ray, which stays on loopback. On a cluster, give cluster.address, and a shared folder.
    with connection(vmpo.load_config()):
        results = tune.Tuner(
            tune.with_parameters(trial, folder=folder),
            param_space=SPACE,
            tune_config=tune.TuneConfig(metric="episode/return", mode="max", scheduler=scheduler, num_samples=TRIALS),
            run_config=tune.RunConfig(name="tune", storage_path=str(folder)),
        ).fit()
    best = results.get_best_result()
    print("best:", best.config, "in", folder / best.metrics["trial_id"])
