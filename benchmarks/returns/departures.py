"""What each departure from the paper gains: `ant-paper-local`, with one thing changed at a time."""

from pathlib import Path

import vmpo
from benchmarks import study
from vmpo.config.loading import KEYS, value_of

STEPS = 2_000_000
FOLLOWED = (
    "policy/std",
    "value/explained_variance",
    "loss/value",
    "kl/mean",
    "kl/mean_at_end",
    "multiplier/alpha_mean",
    "popart/mean",
)
CENTRED = {"loss.centred": True, "loss.top_fraction": 1.0}


def as_in_the_paper(*prefixes: str) -> study.Settings:
    paper = vmpo.load_config("ant")
    return {key: value_of(paper, key) for key in KEYS if key.startswith(prefixes)}


CHANGES: dict[str, study.Settings] = {
    "the preset": {},
    "centred": {"loss.centred": True},
    "centred, every step": CENTRED,
    "centred, every step, no fading": CENTRED | {"loss.fade_negative": False},
    "n-step returns for each batch": as_in_the_paper("loss.td_lambda", "loss.returns"),
    "raw multipliers": as_in_the_paper("multipliers."),
    "plain, slow PopArt": as_in_the_paper("popart."),
    "layernorm input": as_in_the_paper("policy.input"),
    "a std for each state": as_in_the_paper("policy.state_dependent_std"),
    "an initial std of 0.69": as_in_the_paper("policy.init_std"),
    "no schedule, no clipping": as_in_the_paper("learner.final_lr_fraction", "learner.max_grad_norm"),
    "two epochs": {"batch.epochs": 2},
}
ARMS = {name: keys | {"run.total_steps": STEPS} for name, keys in CHANGES.items()}


def measure(run: Path) -> study.Figures:
    return {"return": vmpo.evaluate(run, 30)["return_mean"]} | study.late_means(run, FOLLOWED)


if __name__ == "__main__":
    study.main(__doc__, study.Study("departures", ARMS, range(101, 104), study.training(measure, "ant-paper-local")))
