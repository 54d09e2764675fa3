"""Start and resume runs: check everything that can be checked, then hand over to the trainer."""

import shlex
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.config.loading import KEYS, canonical, override, value_of
from vmpo.config.paths import local_path
from vmpo.data.spaces import Spaces
from vmpo.envs.guard import check_physics, probe
from vmpo.errors import InputError, RunError, Stopped
from vmpo.runtime.backends import check_machine, open_runtime
from vmpo.storage import folder
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.mirror import Mirror, download, is_url
from vmpo.training.ledger import spent
from vmpo.training.progress import Progress
from vmpo.training.signals import StopRequest
from vmpo.training.trainer import Trainer

MAX_ROUND_BYTES = 8 * 2**30
# What a checkpoint's tensors mean depends on these.
_FIXED_KEYS = ["env.id", "multipliers.form", *(key for key in KEYS if key.startswith("policy."))]


def train(config: Config, *, quiet: bool = False) -> Path:
    """Train a new run to the end of its budget, and return its folder."""
    path = local_path(config.run.dir, "run.dir") if config.run.dir else folder.fresh_path(config.env.title)
    folder.require_empty(path)
    config = override(config, {"run.dir": str(path)})
    spaces = check(config)
    identity = folder.next_identity(path)
    mirror = _mirror(config, identity)
    with folder.locked(path):
        folder.require_empty(path)  # another process may have been quicker
        try:
            _run(config, spaces, None, identity, mirror, quiet)
        except InputError:
            folder.clear_if_untrained(path)  # so that the mended command can use the same folder
            raise
    return path


def resume(run: str | Path, overrides: Mapping[str, Any] | None = None, *, quiet: bool = False) -> Path:
    """Continue a run, from its folder or its mirror's URL, with some keys changed."""
    changes = {canonical(key): value for key, value in (overrides or {}).items()}
    wanted = changes.pop("run.dir", None)
    if is_url(run):
        path = local_path(wanted or folder.fresh_path(str(run).rstrip("/").rpartition("/")[2]), "run.dir")
        folder.require_empty(path)
        download(str(run), path)
    else:
        path = Path(run).expanduser()
        if wanted and Path(wanted).resolve() != path.resolve():
            raise InputError("run.dir cannot change on resume. Copy the folder, and resume the copy")
    config = override(folder.read_config(path), changes | {"run.dir": str(path)})

    with folder.locked(path):
        identity, checkpoints = folder.next_identity(path), Checkpoints(path)
        if resumed := checkpoints.newest():
            _require_same_networks(config, resumed.config)
            if spent(config, resumed.counters) >= 1:
                Progress(config, quiet).say(f"{path} has spent its budget. Raise run.total_steps or run.max_seconds")
                return path
        elif folder.has_trained(path):  # starting over would erase its curve
            raise InputError(
                f"{path} has trained, but holds no checkpoints/round-N.pt to go on from. "
                f"To start again in a new folder: vmpo train {shlex.quote(str(path / folder.CONFIG))} --run.dir ''"
            )
        spaces = check(config)
        if resumed and spaces != resumed.spaces:
            raise InputError("env.kwargs, env.wrappers or the env's code now give other spaces than the checkpoint's")
        mirror = _mirror(config, identity)
        checkpoints.set_aside_after(resumed.counters.round if resumed else 0)
        _run(config, spaces, resumed, identity, mirror, quiet)
    return path


def check(config: Config) -> Spaces:
    """Refuse a config that cannot run here. Returns the env's spaces."""
    check_machine(config)
    spaces = probe(config.env)
    check_physics(config.env)
    vector, images = spaces.empty(1)
    rows = config.batch.round_unrolls * (config.batch.unroll_length + 1)
    size = rows * sum(array.nbytes for array in (vector, *images))
    if size > MAX_ROUND_BYTES:
        raise InputError(
            f"a round's observations would take {size / 2**30:,.0f} GiB; the limit is {MAX_ROUND_BYTES // 2**30}. "
            "Lower batch.unroll_length, batch.batch_size or batch.t_target"
        )
    return spaces


def _mirror(config: Config, identity: dict[str, Any]) -> Mirror | None:
    return Mirror(config.run.mirror, Path(config.run.dir), identity) if config.run.mirror else None


def _require_same_networks(config: Config, saved: Config) -> None:
    had, has = ([(task.name, task.id or each.env.id) for task in each.env.tasks] for each in (saved, config))
    if had != has:
        raise InputError(f"env.tasks cannot change names, ids or order on resume: the checkpoint has {had}, not {has}")
    for key in _FIXED_KEYS:
        if (old := value_of(saved, key)) != (new := value_of(config, key)):
            raise InputError(f"{key} cannot change on resume: the checkpoint has {old!r}, not {new!r}")


def _run(
    config: Config,
    spaces: Spaces,
    resumed: Checkpoint | None,
    identity: dict[str, Any],
    mirror: Mirror | None,
    quiet: bool,
) -> None:
    path = Path(config.run.dir)
    if resumed is None:  # from here on a killed run can be resumed
        folder.write_config(path, config)
    folder.write_identity(path, identity)
    with StopRequest() as stop, mirror or nullcontext(), open_runtime(config, spaces) as (runtime, config):
        stop.listen()
        folder.write_config(path, config)
        with Progress(config, quiet) as progress:
            progress.say(
                f"{config.env.title}: {config.env.num_envs:,} envs on {config.cluster.samplers} "
                f"sampler{'s' * (config.cluster.samplers > 1)}, {config.sync.mode}, into {path}"
            )
            trainer = Trainer(config, spaces, runtime, resumed, progress)
            try:
                trainer.run(len(identity["starts"]), stop)
            except RunError:
                if not stop():  # otherwise the signal reached Ray's processes too, and this is its echo
                    raise
    steps, name = (
        trainer.keeper.newest.counters.env_steps if trainer.keeper.newest else 0,
        shlex.quote(str(path)),
    )
    if stop.number is not None:
        raise Stopped(stop.number, f"stopped, with {steps:,} steps saved. To go on: vmpo resume {name}")
    progress.say(f"finished at {steps:,} steps. To score it: vmpo eval {name}")
