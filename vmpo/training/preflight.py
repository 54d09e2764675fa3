"""The checks before a run starts, so that a mistake shows before anything is written or Ray is started."""

from vmpo.config import Config
from vmpo.config.secrets import require_secrets
from vmpo.data.spaces import Spaces
from vmpo.envs.backends import check_physics
from vmpo.envs.budget import require_whole_episodes
from vmpo.envs.digest import env_digest
from vmpo.envs.probe import probe
from vmpo.errors import InputError
from vmpo.learning.update import Update
from vmpo.networks.modes import own_modes
from vmpo.runtime.backends import check_machine
from vmpo.storage.checkpoints import Checkpoint
from vmpo.training.init_from_run import initial_state, source_of
from vmpo.training.memory_estimate import require_room
from vmpo.training.resume_rules import with_changes
from vmpo.training.trainer import Start


def checked_start(config: Config, resumed: Checkpoint | None = None) -> Start:
    """Refuse a config that cannot run here, whether as a new run or from the checkpoint that is `resumed`."""
    require_secrets(config)
    check_machine(config)
    source = resumed or source_of(config)
    spaces = checked_spaces(config, resumed, source)
    check_physics(config.env)
    require_room(config, spaces)
    if config.loss.objective or config.policy.encoder:
        with own_modes(learning=True):
            Update(spaces, config)  # constructing it checks the networks and the loss

    # A checkpoint's own spaces are used, since they also say how its run read the observations.
    digest = env_digest(config)
    if resumed:
        return Start(config, resumed.spaces, digest, with_changes(config, resumed, digest))
    require_whole_episodes(config)
    if source:
        return Start(config, source.spaces, digest, initial_state=initial_state(config, spaces, source))
    return Start(config, spaces, digest)


def checked_spaces(config: Config, resumed: Checkpoint | None, source: Checkpoint | None) -> Spaces:
    """The env's spaces, interpreted in the same way as in `source`, the checkpoint that supplies the weights."""
    spaces = probe(config.env, source.spaces if source else config.policy.images)
    if resumed and spaces != resumed.spaces:
        raise InputError("env.kwargs, env.wrappers or the env's code now give other spaces than the checkpoint's")
    if (config.eval.kwargs or config.eval.wrappers != "env") and probe(config.eval_env, spaces) != spaces:
        raise InputError("eval.kwargs or eval.wrappers give the env other spaces than it has in training")
    return spaces
