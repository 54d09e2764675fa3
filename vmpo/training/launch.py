"""Start and resume runs: check everything that can be checked, then hand over to the trainer."""

import shlex
import signal
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor

from vmpo.config import Config
from vmpo.config.loading import canonical, override
from vmpo.config.paths import local_path
from vmpo.config.secrets import require_secrets
from vmpo.data.records import Counters
from vmpo.data.spaces import Spaces
from vmpo.envs.backends import check_physics
from vmpo.envs.budget import require_whole_episodes
from vmpo.envs.describe import in_words
from vmpo.envs.probe import probe
from vmpo.errors import InputError, RunError, SaveError, Stopped
from vmpo.learning.update import Update
from vmpo.networks.modes import own_modes
from vmpo.policy.trust import ALL_KEYS, require_trust
from vmpo.redaction import hidden
from vmpo.runtime.backends import check_machine, open_runtime
from vmpo.runtime.inline import InlineRuntime
from vmpo.storage import folder
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.growing import join_parts
from vmpo.storage.metrics import MetricsLog
from vmpo.storage.mirror import Mirror
from vmpo.storage.remote import download, is_url
from vmpo.system.clock import Clock
from vmpo.system.console import forgiving_console
from vmpo.system.signals import StopRequest
from vmpo.training import resuming
from vmpo.training.ending import owes_a_score, score_the_end
from vmpo.training.first_state import first_state, source_of
from vmpo.training.footprint import require_room
from vmpo.training.history import next_start, recording_the_end
from vmpo.training.keeper import Keeper
from vmpo.training.ledger import spent
from vmpo.training.progress import Progress
from vmpo.training.trainer import OnRound, Trainer


@forgiving_console()
def train(config: Config, *, quiet: bool = False, on_round: OnRound | None = None) -> Path:
    """Train a new run to the end of its budget, and return its folder.

    `on_round` is given each round's metrics. If it returns True, the run saves and stops.
    """
    path = local_path(config.run.dir, "run.dir") if config.run.dir else folder.fresh_path(config.env.title)
    folder.require_empty(path)
    config = override(config, {"run.dir": str(path)})
    spaces, first = check_new(config)
    with folder.locked(path):
        folder.require_empty(path)  # another process may have been quicker
        try:
            folder.write_config(path, config)  # from here on a killed run can be resumed
            with _start(config, config) as start:
                _train(config, spaces, None, first, start, quiet, on_round)
        except InputError:
            folder.clear_if_untrained(path)  # so that the mended command can use the same folder
            raise
    return _say_finished(config, quiet)


@forgiving_console()
def resume(
    run: str | Path,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    on_round: OnRound | None = None,
    *,
    trust: bool = False,
) -> Path:
    """Continue a run, from its folder or its mirror's URL, with some keys changed. Otherwise it is like `train`.

    `trust` lets a run that was trained elsewhere, or by someone else, call the code that it names.
    """
    changes = {canonical(key): value for key, value in (overrides or {}).items()}
    path = _folder_of(run, changes.pop("run.dir", None))
    stored = folder.read_config(path)
    if is_url(run) and hidden(str(run).rstrip("/")) == stored.run.mirror.rstrip("/"):  # with its password again
        stored = override(stored, {"run.mirror": str(run)})
    config = override(stored, changes | {"run.dir": str(path)})
    if not (trust or folder.has_own_config(path)):
        require_trust(run, config, [key for key in ALL_KEYS if key not in changes])
    require_secrets(config)
    known = config.run.mirror == stored.run.mirror

    with folder.locked(path):
        folder.next_identity(path)  # refuses a newer format before anything is touched
        join_parts(path)
        checkpoints = Checkpoints(path)
        if resumed := checkpoints.newest():
            resuming.require_same_networks(config, resumed.config)
            if spent(config, resumed.counters) >= 1:
                told = resuming.spent_budget(config, stored, resumed)
                _finish(config, stored, resumed, known, just_fetched=is_url(run))
                Progress(config, quiet).say(told)
                return path
        elif folder.has_trained(path):  # starting over would erase its curve
            raise InputError(
                f"{path} has trained, but holds no checkpoints/round-N.pt to go on from. "
                f"To start again in a new folder: vmpo train {shlex.quote(str(path / folder.CONFIG))} --run.dir ''"
            )
        spaces, first = (_same_spaces(check(config, resumed.spaces), resumed), None) if resumed else check_new(config)
        with _start(config, stored, resumed, known) as start:
            checkpoints.set_aside_after(resumed.counters.round if resumed else 0)
            _train(config, spaces, resumed and resuming.going_on(config, resumed), first, start, quiet, on_round)
    return _say_finished(config, quiet)


def check(config: Config, stored: Spaces | None = None) -> Spaces:
    """Refuse a config that cannot run here. Returns the env's spaces. `stored` are those of a run that goes on."""
    require_secrets(config)
    check_machine(config)
    spaces = probe(config.env, stored or config.policy.images)
    if (config.eval.kwargs or config.eval.wrappers != "env") and probe(config.eval_env, spaces) != spaces:
        raise InputError("eval.kwargs or eval.wrappers give the env other spaces than it has in training")
    check_physics(config.env)
    require_room(config, spaces)
    if config.loss.objective or config.policy.encoder:
        with own_modes(learning=True):
            Update(spaces, config)  # which makes and checks them
    return spaces


def check_new(config: Config) -> tuple[Spaces, dict[str, Tensor] | None]:
    """`check` for a new run. Returns its spaces, and its learner's first state if that comes from another run."""
    source = source_of(config)
    spaces = check(config, source.spaces if source else None)
    require_whole_episodes(config)
    return (source.spaces, first_state(config, spaces, source)) if source else (spaces, None)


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


def _same_spaces(spaces: Spaces, resumed: Checkpoint) -> Spaces:
    if spaces != resumed.spaces:
        raise InputError("env.kwargs, env.wrappers or the env's code now give other spaces than the checkpoint's")
    return resumed.spaces  # with the origins, and the bounds for a user's encoder, that the run began with


@contextmanager
def _start(
    config: Config, stored: Config, resumed: Checkpoint | None = None, known: bool = False
) -> Iterator[tuple[int, StopRequest]]:
    """Record one more start, and keep the mirror up while it lasts. Gives its number. `known` is `Mirror`'s."""
    path, identity = Path(config.run.dir), next_start(config, stored, resumed)
    mirror = Mirror(config.run.mirror, path, identity, known) if config.run.mirror else nullcontext()
    folder.write_identity(path, identity)
    with StopRequest() as stop, mirror, recording_the_end(path, identity) as ended:
        try:
            yield len(identity["starts"]), stop
        except RunError as error:
            if not stop() or isinstance(error, SaveError):  # otherwise the signal reached Ray too, and this is its echo
                raise
        if stop.number is not None:
            ended.update(how="stopped", cause=signal.Signals(stop.number).name)
        elif spent(config, _saved(path)) < 1:
            ended.update(how="stopped", cause="on_round")
    if stop.number is not None:
        saved = f"stopped, with {_saved(path).env_steps:,} steps saved"
        raise Stopped(stop.number, f"{saved}. To go on: vmpo resume {shlex.quote(str(path))}")


def _train(
    config: Config,
    spaces: Spaces,
    resumed: Checkpoint | None,
    first: dict[str, Tensor] | None,
    start: tuple[int, StopRequest],
    quiet: bool,
    on_round: OnRound | None,
) -> None:
    number, stop = start
    with open_runtime(config, spaces) as (runtime, config):
        stop.listen()
        folder.write_config(Path(config.run.dir), config)
        with Progress(config, quiet) as progress, Clock() as clock:
            progress.say(
                f"{config.env.title}: {config.env.num_envs:,} envs on {config.cluster.samplers} "
                f"sampler{'s' * (config.cluster.samplers > 1)}, {config.sync.mode}, into {config.run.dir}"
            )
            progress.say(in_words(spaces, config.policy))
            Trainer(config, spaces, runtime, resumed, progress, clock, first, on_round).run(number, stop)


def _finish(config: Config, stored: Config, last: Checkpoint, known: bool, just_fetched: bool) -> None:
    """What a run that has spent its budget may have left undone: its last score, and its last copy."""
    path = Path(config.run.dir)
    metrics = MetricsLog(path.absolute())
    unscored = owes_a_score(config, last, metrics)
    if not unscored and (not config.run.mirror or (known and just_fetched)):
        return
    with _start(config, stored, last, known) as (_, stop):
        folder.write_config(path, config)
        if unscored:
            metrics.start_after(last.counters.round)
            with closing(InlineRuntime(config, _same_spaces(probe(config.env, last.spaces), last))) as runtime:
                score_the_end(Keeper(config, last), metrics, runtime, stop)


def _saved(path: Path) -> Counters:
    newest = Checkpoints(path).newest()
    return newest.counters if newest else Counters()


def _say_finished(config: Config, quiet: bool) -> Path:
    path = Path(config.run.dir)
    told, command = "", f"vmpo eval {shlex.quote(str(path))}"
    if (counters := _saved(path)).score >= config.run.target_return:  # by weights from some rounds before the last
        told, command = f", after an evaluation scored {counters.score:,.6g}", f"{command} --checkpoint best"
    Progress(config, quiet).say(f"finished at {counters.env_steps:,} steps{told}. To score it: {command}")
    return path
