"""Start and resume runs: check everything that can be checked, then hand over to the trainer."""

import shlex
import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.config.loading import canonical, changed_keys, override, shown, value_of
from vmpo.config.paths import local_path
from vmpo.config.secrets import require_secrets
from vmpo.data.records import Counters
from vmpo.envs.describe import in_words
from vmpo.envs.digest import env_digest
from vmpo.errors import InputError, RunError, SaveError, Stopped
from vmpo.policy.trust import ALL_KEYS, require_trust
from vmpo.redaction import hidden
from vmpo.runtime.backends import open_runtime
from vmpo.runtime.sizing import SIZE_KEYS
from vmpo.storage import folder
from vmpo.storage.checkpoints import newest_checkpoint, set_aside_damaged
from vmpo.storage.history import read_history, recording_the_end, with_new_start, write_history
from vmpo.storage.log_parts import join_parts
from vmpo.storage.mirror import Mirror
from vmpo.storage.remote import download, is_url
from vmpo.system.clock import Clock
from vmpo.system.console import forgiving_console
from vmpo.system.signals import StopRequest
from vmpo.training import resume_rules
from vmpo.training.budget import share_spent
from vmpo.training.evaluations import lacks_final_score
from vmpo.training.preflight import checked_spaces, checked_start
from vmpo.training.progress_bar import ProgressBar
from vmpo.training.trainer import OnRound, Start, Trainer


@forgiving_console()
def train(config: Config, *, quiet: bool = False, on_round: OnRound | None = None) -> Path:
    """Train a new run to the end of its budget, and return its folder.

    Args:
        config: The run's settings, from `load_config`.
        quiet: Whether to print nothing but warnings.
        on_round: Called with each round's metrics. If it returns True, the run saves and stops.
    """
    path = local_path(config.run.dir, "run.dir") if config.run.dir else folder.fresh_path(config.env.title)
    folder.require_empty(path)
    start = checked_start(config := override(config, {"run.dir": str(path)}))
    with folder.locked(path):
        folder.require_empty(path)  # another process may have been quicker
        try:
            folder.write_config(path, config)  # from here on a killed run can be resumed
            _run(start, config, quiet, on_round)
        except InputError:
            folder.clear_if_untrained(path)  # so that the corrected command can use the same folder
            raise
    return path


@forgiving_console()
def resume(
    run: str | Path,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    on_round: OnRound | None = None,
    *,
    trust: bool = False,
) -> Path:
    """Continue a run from its newest checkpoint, and return its folder.

    Args:
        run: A run folder, or its mirror's URL.
        overrides: The settings to change, such as {"run.total_steps": 1e7}.
        quiet: As in `train`.
        on_round: As in `train`.
        trust: Whether a run that was trained elsewhere, or by someone else, may call the code that it names.
    """
    changes = {canonical(key): value for key, value in (overrides or {}).items()}
    path = _folder_of(run, changes.pop("run.dir", None))
    stored = folder.read_config(path)
    if is_url(run) and hidden(str(run).rstrip("/")) == stored.run.mirror.rstrip("/"):  # the URL has the password
        stored = override(stored, {"run.mirror": str(run)})
    changes["run.dir"] = str(path)
    config = override(stored, dict.fromkeys(resume_rules.fitted_keys(stored, path), 0) | changes)
    if not (trust or folder.has_own_config(path)):
        require_trust(run, config, [key for key in ALL_KEYS if key not in changes])
    require_secrets(config)

    with folder.locked(path):
        read_history(path)  # refuses a newer format before anything is touched
        join_parts(path)
        if (resumed := newest_checkpoint(path)) is None and folder.has_trained(path):
            raise InputError(  # starting over would cancel its curve
                f"{path} has trained, but holds no checkpoints/round-N.pt to go on from. "
                f"To start again in a new folder: vmpo train {shlex.quote(str(path / folder.CONFIG))} --run.dir ''"
            )
        if resumed:
            resume_rules.require_same_networks(config, resumed.config)
        if not resumed or share_spent(config, resumed.counters) < 1:
            _run(checked_start(config, resumed), stored, quiet, on_round)
            return path
        config = override(stored, changes)  # it trains no more, so there is nothing to fit
        explanation = resume_rules.explain_spent_budget(config, stored, resumed)
        mirror_is_current = not config.run.mirror or (is_url(run) and config.run.mirror == stored.run.mirror)
        if is_unscored := lacks_final_score(config, path, resumed.counters):
            checked_spaces(config, resumed, resumed)
        if is_unscored or not mirror_is_current:
            _run(Start(config, resumed.spaces, env_digest(config), resumed), stored, quiet=True)
        ProgressBar(config, quiet).say(explanation)
    return path


def _folder_of(run: str | Path, wanted: str | Path | None) -> Path:
    if is_url(run):
        path = local_path(wanted or folder.fresh_path(hidden(str(run)).rstrip("/").rpartition("/")[2]), "run.dir")
        folder.require_empty(path)
        download(str(run), path)
        return path
    path = Path(run).expanduser()
    if wanted and Path(wanted).resolve() != path.resolve():
        raise InputError("run.dir cannot change on resume. Copy the folder, and resume the copy")
    return path


def _run(start: Start, stored: Config, quiet: bool, on_round: OnRound | None = None) -> None:
    """Record one more start and train, with the mirror kept up meanwhile. `stored` is what config.toml holds."""
    config, resumed = start.config, start.resumed
    path, from_round = Path(config.run.dir), resumed.counters.round if resumed else 0
    open_keys = [key for key in SIZE_KEYS if not value_of(config, key)]
    changed = {
        key: {"from": shown(before, key), "to": shown(config, key)}
        for before in ([resumed.config, stored] if resumed else [stored])  # the user may have edited config.toml
        for key in changed_keys(config, before)
        if key not in ("run.dir", *open_keys)
    }
    history = with_new_start(path, from_round=from_round, changed=changed, env_digest=start.env_digest)
    has_mirrored = config.run.mirror == stored.run.mirror and folder.has_trained(path)
    mirror = Mirror(config.run.mirror, path, history, has_mirrored) if config.run.mirror else nullcontext()
    write_history(path, history)
    set_aside_damaged(path, from_round)

    def record(fitted: Config) -> None:
        history["starts"][-1]["chosen"] = {key: value_of(fitted, key) for key in open_keys}
        write_history(path, history)
        folder.write_config(path, fitted)

    with StopRequest() as stop, mirror, recording_the_end(folder.PinnedFolder(path), history) as ended:
        try:
            saved = _train(start._replace(number=len(history["starts"])), stop, quiet, on_round, record)
        except RunError as error:
            if not stop() or isinstance(error, SaveError):
                raise
            newest = newest_checkpoint(path)  # the error only means that the signal reached Ray's processes too
            saved = newest.counters if newest else Counters()
        if stop.number is not None or share_spent(config, saved) < 1:
            ended.update(how="stopped", cause=signal.Signals(stop.number).name if stop.number else "on_round")

    place, steps = shlex.quote(str(path)), f"{saved.env_steps:,} steps"
    if stop.number is not None:
        raise Stopped(stop.number, f"stopped, with {steps} saved. To go on: vmpo resume {place}")
    if saved.score >= config.run.target_return:  # by weights from some rounds before the last
        steps, place = f"{steps}, after an evaluation scored {saved.score:,.6g}", f"{place} --checkpoint best"
    ProgressBar(config, quiet).say(f"finished at {steps}. To score it: vmpo eval {place}")


def _train(
    start: Start, stop: StopRequest, quiet: bool, on_round: OnRound | None, record: Callable[[Config], None]
) -> Counters:
    """Returns the counters of the newest checkpoint. `record` is given the config as fitted to the machine."""
    is_trained = start.resumed is not None and share_spent(start.config, start.resumed.counters) >= 1
    with Clock() as clock, open_runtime(start.config, start.spaces, clock, is_trained) as runtime:
        stop.listen()
        config = runtime.config
        if is_trained:
            folder.write_config(Path(config.run.dir), start.config)
        else:
            record(config)
        with ProgressBar(config, quiet) as progress:
            progress.say(f"{config.env.title}: {_size_in_words(config)}, {config.sync.mode}, into {config.run.dir}")
            progress.say(in_words(start.spaces, config.policy))
            trainer = Trainer(start._replace(config=config), runtime, progress, clock, on_round)
            trainer.run(stop)
    return trainer.checkpointer.written.counters if trainer.checkpointer.written else Counters()


def _size_in_words(config: Config) -> str:
    samplers, cores = config.cluster.samplers, config.cluster.sampler_cores
    return f"{config.env.num_envs:,} envs on {samplers} sampler{'s' * (samplers > 1)}" + f" of {cores} cores" * (
        cores > 1
    )
