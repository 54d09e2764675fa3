"""What a resume may change, and what it says about changes that do less than they seem to."""

import logging
from dataclasses import replace
from pathlib import Path

from vmpo.config import Config
from vmpo.config.importing import is_in_script
from vmpo.config.loading import KEYS, changed_keys, shown, value_of
from vmpo.errors import InputError
from vmpo.learning.schedules import rate_at
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.history import read_history
from vmpo.training.budget import schedule_progress

# These keys determine what a checkpoint's tensors mean, so a resume may not change them.
_FIXED_KEYS = ["env.id", "multipliers.form", *(key for key in KEYS if key.startswith("policy."))]
_INITIAL_VALUES = ("multipliers.init_eta", "multipliers.init_alpha", "run.init_from")
# Changes that still do something once the budget is spent.
_STILL_OF_USE = ("run.dir", "run.mirror", "cluster.", "eval.", "learner.device", "learner.replicas")
log = logging.getLogger(__name__)


def require_same_networks(config: Config, saved: Config) -> None:
    had, has = ([(task.name, task.id or each.env.id) for task in each.env.tasks] for each in (saved, config))
    pairs = zip(had, has, strict=False)
    if len(had) != len(has) or any(old[0] != new[0] or _is_another(old[1], new[1]) for old, new in pairs):
        raise InputError(f"env.tasks cannot change names, ids or order on resume: the checkpoint has {had}, not {has}")
    if keys := mismatches(config, saved, _FIXED_KEYS):
        old, new = shown(saved, keys[0]), shown(config, keys[0])
        raise InputError(f"{keys[0]} cannot change on resume: the checkpoint has {old!r}, not {new!r}")


def mismatches(config: Config, saved: Config, fixed: list[str]) -> list[str]:
    """Those of the `fixed` keys that no longer mean what they did when the weights were saved."""
    return [key for key in KEYS if key in fixed and _is_another(shown(saved, key), shown(config, key))]


def _is_another(old: object, new: object) -> bool:
    """Whether a value has changed. An import path into a script may change, so its code can move to a module."""
    return old != new and not is_in_script(old)


def fitted_keys(stored: Config, run: Path) -> list[str]:
    """The keys that the run last fitted to its machine, unless the user has edited them since."""
    choices = [start["chosen"] for start in read_history(run)["starts"] if "chosen" in start]
    return [key for last in choices[-1:] for key, value in last.items() if value_of(stored, key) == value]


def explain_spent_budget(config: Config, stored: Config, resumed: Checkpoint) -> str:
    """The message for a run whose budget is spent. Changes that would need more training are refused."""
    counters, run, more = resumed.counters, config.run, []
    if counters.env_steps >= run.total_steps:
        more.append(f"--run.total_steps above {counters.env_steps}")
    if 0 < run.max_seconds <= counters.seconds:
        more.append(f"--run.max_seconds above {counters.seconds:.0f}")
    done = "spent its budget" if more else "reached its target"
    if counters.score >= run.target_return:
        more.append(f"--run.target_return above {counters.score:g}")
    text = f"{run.dir} has {done}. To train on, pass {' and '.join(more)}"
    if idle := [key for key in changed_keys(config, stored) if not key.startswith(_STILL_OF_USE)]:
        raise InputError(f"changing {', '.join(idle)} would do nothing: {text}")
    return text


def with_changes(config: Config, resumed: Checkpoint, env_digest: str) -> Checkpoint:
    """The checkpoint to train on from, with its schedules started again if that is asked for."""
    counters, changed = resumed.counters, changed_keys(config, resumed.config)
    for key in _INITIAL_VALUES:
        if key in changed:
            log.warning("warning: changing %s does nothing, since the run goes on with what it has learnt", key)
    if resumed.env_digest and env_digest not in ("", resumed.env_digest):
        log.warning("note: the env's code or model has changed, so the returns from here on are of another env")
    ahead = counters.progress > schedule_progress(config, counters) + 1e-9
    if config.run.restart_schedules and (ahead or "run.restart_schedules" in changed):
        start = (counters.env_steps, counters.seconds)
        return replace(resumed, counters=replace(counters, progress=0.0, schedules_from=start))
    if ahead and min(config.learner.final_lr_fraction, config.loss.final_eps_fraction) < 1:
        log.warning(
            "warning: the schedules stay where they are until the larger budget catches up with them, so the "
            "learning rate is %.3g, where it began at %.3g. --run.restart_schedules starts them again",
            rate_at(config, counters.progress),
            config.learner.lr,
        )
    return resumed
