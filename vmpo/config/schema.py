"""Every setting, frozen and typed. The defaults suit a small task that nothing is known about."""

import contextlib
import math
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from vmpo.errors import InputError

MAX_ROUND_ROWS = 20_000_000
_USUAL_INFO = ("is_success", "success")
# Core names come from the file names. Importing the cores would load torch, and slow down --help.
CORES = ("none", *sorted(path.stem for path in (Path(__file__).parents[1] / "networks" / "cores").glob("[!_.]*.py")))


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str):
        for parse in (int, float):
            with contextlib.suppress(ValueError):
                return parse(value)
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _key_set(value: Any) -> list[str]:
    """Sort and deduplicate observation keys. The space fixes their order, so the order given is irrelevant."""
    return sorted(set(map(str, _listed(value))))


def _by_part(value: Any, path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Flatten nested tables to dotted names. A value that is not a table applies to the whole observation."""
    if not isinstance(value, dict):
        return {".".join(path) or "observation": value.lower() if isinstance(value, str) else value}
    return {name: each for step, inner in value.items() for name, each in _by_part(inner, (*path, str(step))).items()}


def _count(value: Any) -> Any:
    """Accept counts written as 500k, 1.5M or 1,000,000."""
    if isinstance(value, str) and (found := re.fullmatch(r"(\d*\.?\d+) ?([kmbg])", value.strip().lower())):
        return Decimal(found[1]) * 1000 ** {"k": 1, "m": 2, "b": 3, "g": 3}[found[2]]
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(,\d{3})+", value):
        return int(value.replace(",", ""))
    return _number(value)


def _holds_nan(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_nan, value))
    return isinstance(value, float) and math.isnan(value)


def _can_be_saved(value: Any) -> Any:
    tables = [value] if isinstance(value, dict) else [each.model_dump() for each in value]
    try:
        tomli_w.dumps({"tables": tables})
    except TypeError as error:
        raise ValueError(f"must fit in a TOML file ({error}); use a factory for such values") from None
    if _holds_nan(tables):
        raise ValueError("holds a NaN")
    return value


Count = Annotated[int, BeforeValidator(_count)]
Real = Annotated[float, BeforeValidator(_number)]
Widths = Annotated[tuple[Annotated[Count, Field(ge=1, le=4096)], ...], BeforeValidator(_listed)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Keys = Annotated[tuple[str, ...], BeforeValidator(_key_set)]


def key(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _choices_ignore_case(cls, value: Any, info: ValidationInfo) -> Any:
        is_choice = get_origin(cls.model_fields[info.field_name or ""].annotation) is Literal
        return value.lower() if is_choice and isinstance(value, str) else value


class Wrapper(Section):
    """A gymnasium wrapper: its import path, and its arguments after the env."""

    path: str
    kwargs: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


Wrappers = Annotated[tuple[Wrapper, ...], BeforeValidator(_listed)]


class TaskConfig(Section):
    """One of several envs that train one policy. It adds to what `env` says for them all."""

    name: str = Field(min_length=1)
    id: str = ""
    kwargs: dict[str, Any] = {}
    wrappers: Wrappers = ()

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, value: Any) -> Any:
        if not isinstance(value, dict | cls):
            raise ValueError('should be a table with a name, such as {name = "pole", id = "CartPole-v1"}')
        return value


class EnvConfig(Section):
    id: str = key("Ant-v5", "A registered id, module:Id, or the import path of a factory or Task.", min_length=1)
    kwargs: dict[str, Any] = key({}, "The env's keyword arguments, max_episode_steps among them.")
    wrappers: Wrappers = key((), "Wrappers, innermost first: each an import path, or a table with path and kwargs.")
    tasks: Annotated[tuple[TaskConfig, ...], BeforeValidator(_listed)] = key(
        (), "Several envs for one policy: each a table with a name, and its own id, kwargs and wrappers."
    )
    vector: bool = key(False, "env.id is a registered vector env, or a factory that takes num_envs and returns one.")
    num_envs: Count = key(64, "Envs over all samplers.", ge=1, le=1_000_000)
    group_size: Count = key(0, "Most envs in one forward pass. 0 fits it to the machine.", ge=0)
    physics: Literal["auto", "lanes", "mujoco"] = key(
        "auto", "What steps a MuJoCo task in training. auto takes lanes where the model allows."
    )
    on_error: Literal["stop", "restart"] = key(
        "stop", "When the env raises: save and stop the run, or replace that sampler."
    )
    allow_normalising: bool = key(False, "Accept gymnasium's Normalize wrappers, whose statistics are not saved.")
    log: Names = key(_USUAL_INFO, "Keys of info to read at each episode's last step, and to average as info/KEY.")
    action_mask: str = key("", "The key of an action mask, in a Dict observation or else in info. 1 allows a choice.")

    @property
    def own_info_keys(self) -> list[str]:
        """The keys in `log` that the env itself is expected to put in its info."""
        return [name for name in self.log if name not in _USUAL_INFO]

    @property
    def import_paths(self) -> list[str]:
        """Every env id and wrapper path, since any of them may name the user's code."""
        return [path for task in self.each_task() for path in (task.id, *(each.path for each in task.wrappers))]

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def title(self) -> str:
        """What to call the env in a message."""
        return " + ".join(self.task_names) or self.id

    def each_task(self) -> list[Self]:
        """For each task, the settings of a run on it alone. With no `tasks`, there is one."""
        alone = [
            {"id": task.id or self.id, "kwargs": self.kwargs | task.kwargs, "wrappers": task.wrappers + self.wrappers}
            for task in self.tasks
        ]
        return [self.model_copy(update=own | {"tasks": ()}) for own in alone] or [self]

    def task_index(self, name: str | None) -> int:
        """The index of the named task. The name may be None if there is only one task."""
        if name is None and len(self.tasks) <= 1:
            return 0
        if name in self.task_names:
            return self.task_names.index(name)
        problem = "name a task, with --task or task=" if name is None else f"there is no task {name!r}"
        raise InputError(f"{problem}. env.tasks has {', '.join(map(repr, self.task_names)) or 'none'}")

    @model_validator(mode="after")
    def _tasks_are_distinct_and_each_has_an_env(self) -> Self:
        if repeated := [name for name, count in Counter(self.task_names).items() if count > 1]:
            raise ValueError(f"env.tasks has two tasks named {repeated[0]!r}")
        if len(self.tasks) > self.num_envs:
            raise ValueError(f"env.num_envs is {self.num_envs}, but each of the {len(self.tasks)} env.tasks needs one")
        return self

    _tables_can_be_saved = field_validator("kwargs", "wrappers", "tasks")(_can_be_saved)


class BatchConfig(Section):
    unroll_length: Count = key(128, "Steps in an unroll.", ge=1, le=10_000)
    batch_size: Count = key(4, "Unrolls in one gradient update, or as many steps as they hold.", ge=1, le=100_000)
    t_target: Count = key(4, "Batches in a round, for which the target policy is frozen.", ge=1, le=100_000)
    epochs: Count = key(4, "Passes over each round.", ge=1, le=1000)
    shuffle: Literal["steps", "unrolls"] = key(
        "steps", "What is dealt into batches. With a core, or returns for each batch, it is always whole unrolls."
    )

    @property
    def round_unrolls(self) -> int:
        return self.batch_size * self.t_target

    @model_validator(mode="after")
    def _round_is_not_too_large(self) -> Self:
        rows = self.round_unrolls * self.unroll_length
        if rows > MAX_ROUND_ROWS:
            raise ValueError(
                f"batch.unroll_length x batch.batch_size x batch.t_target is {rows:,} rows a round; "
                f"the limit is {MAX_ROUND_ROWS:,}"
            )
        return self


class PolicyConfig(Section):
    encoder: str = key("", "The import path of a torch.nn.Module that reads the raw observations, before these layers.")
    encoder_kwargs: dict[str, Any] = key({}, "Its keyword arguments, after the observation space.")
    images: Annotated[dict[str, Literal["first", "last", "none"]], BeforeValidator(_by_part)] = key(
        {}, "For parts of the observation, by name: an image's channels come first or last, or none for plain numbers."
    )
    observes: Keys = key((), "The keys of a Dict observation that the policy reads. Empty means all.")
    value_observes: Keys = key((), "The keys of a Dict observation that the value function reads. Empty means all.")
    hidden: Widths = key((64, 64), "Widths of the policy network's layers.", max_length=8)
    value_hidden: Widths = key((64, 64), "Widths of the value network's layers, unless shared.", max_length=8)
    shared: bool = key(False, "The value head reads the policy's encoder and core.")
    activation: Literal["tanh", "relu", "elu"] = key("elu", "Between layers.")
    init: Literal["orthogonal", "uniform"] = key("orthogonal", "The initial weights; uniform is PyTorch's own.")
    input: Literal["running", "layernorm"] = key(
        "running", "Scale observations by running statistics, or as tanh(LayerNorm(obs))."
    )
    variance_floor: Real = key(1e-12, "Added to the running variance, which so never falls below it.", gt=0)
    scale_pixels: bool = key(False, "Scale each pixel by its own running statistics, so that a fixed background is 0.")
    std: Literal["softplus", "exp"] = key("softplus", "What makes a Gaussian's std positive.")
    init_std: Real = key(0.6, "The initial std, where the action bounds are -1 and 1.", ge=1e-3, le=10)
    state_dependent_std: bool = key(False, "The network gives the std as well as the mean.")
    core: Literal[CORES] = key("none", "The recurrent core.")  # type: ignore[valid-type]
    core_size: Count = key(64, "Width of the core.", ge=1, le=4096)
    core_layers: Count = key(1, "Layers in the core.", ge=1, le=32)

    @property
    def has_core(self) -> bool:
        return self.core != "none"

    @model_validator(mode="after")
    def _shared_networks_observe_alike(self) -> Self:
        if self.shared and self.observes != self.value_observes:
            raise ValueError(
                "with policy.shared the value function reads the policy's network, so it cannot observe other keys. "
                "Give policy.observes and policy.value_observes the same keys, or turn policy.shared off"
            )
        return self

    _kwargs_can_be_saved = field_validator("encoder_kwargs")(_can_be_saved)


class LossConfig(Section):
    gamma: Real = key(0.995, "The discount.", ge=0, le=1)
    td_lambda: Real = key(0.98, "Lambda of the returns. 1 gives n-step returns.", ge=0, le=1)
    returns: Literal["round", "batch"] = key("round", "Compute returns once a round, or for each batch.")
    top_fraction: Real = key(1.0, "Share of a batch that gets a weight. The paper has 0.5.", gt=0, le=1)
    centred: bool = key(True, "Subtract the uniform weight from each step's weight. Not in the paper.")
    fade_negative: bool = key(True, "With centred weights, scale the negative ones by policy / target policy.")
    importance_weights: bool = key(True, "Weigh stale steps by target / behaviour, clipped. Not in the paper.")
    vtrace: bool = key(False, "Correct the returns of stale steps by V-trace. Not in the paper.")
    lag_correction: bool = key(True, "Correct for a lag above 1, chiefly by taking smaller steps. Not in the paper.")
    eps_eta: Real = key(0.001, "KL limit of the weights, which sets the temperature.", gt=0, le=100)
    eps_mean: Real = key(0.005, "KL limit of a Gaussian's mean, per round.", gt=0, le=100)
    eps_std: Real = key(2e-5, "KL limit of a Gaussian's std, per round.", gt=0, le=100)
    eps_categorical: Real = key(0.003, "KL limit of a categorical policy, per round.", gt=0, le=100)
    final_eps_fraction: Real = key(
        0.1, "eps_mean and eps_categorical fall linearly to this share of themselves.", gt=0, le=1
    )
    value_weight: Real = key(1.0, "Weight of the value loss.", gt=0, le=1e6)
    entropy: Real = key(0.0, "Weight of an entropy bonus. Not in the paper.", ge=0, le=1e6)
    bounds: Real = key(0.0, "Weight of a penalty on a mean beyond the action's bounds. Not in the paper.", ge=0, le=1e6)
    objective: str = key("", "The import path of a subclass of vmpo.Objective, for a loss of your own.")


class MultipliersConfig(Section):
    form: Literal["log", "raw"] = key("log", "Learn the logarithms of eta and the alphas, or themselves.")
    lr: Real = key(3e-2, "Their learning rate.", gt=0, le=10)
    beta2: Real = key(0.99, "Adam's beta2 for them. A short memory lets them recover from a spike.", ge=0, lt=1)
    init_eta: Real = key(2.0, "The initial temperature.", gt=0)
    init_alpha: Real = key(0.5, "The initial multiplier of each trust region.", gt=0)
    min_eta: Real = key(0.05, "Floor of the temperature.", ge=1e-12)
    min_alpha: Real = key(2.5e-3, "Floor of the alphas.", ge=1e-12)
    max: Real = key(100.0, "Ceiling of them all, so that none winds up and freezes the policy.", le=1e30)

    @model_validator(mode="after")
    def _start_within_bounds(self) -> Self:
        for name in ("eta", "alpha"):
            if not getattr(self, f"min_{name}") <= getattr(self, f"init_{name}") <= self.max:
                raise ValueError(f"multipliers.init_{name} must lie between min_{name} and max")
        return self


class PopArtConfig(Section):
    step: Real = key(1e-2, "How far the statistics move with each batch.", gt=0, le=1)
    warm_start: bool = key(True, "Start the values from the first data, and skip updates while nothing varies.")
    min_scale: Real = key(1e-8, "Floor of the scale.", gt=0)
    max_scale: Real = key(1e12, "Ceiling of the scale.", gt=0)

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.min_scale > self.max_scale:
            raise ValueError("popart.min_scale must not exceed popart.max_scale")
        return self


class LearnerConfig(Section):
    device: Literal["auto", "cpu", "cuda"] = key("auto", "auto takes a GPU when the cluster has one.")
    replicas: Count = key(1, "Learners that share each batch, each on a GPU or CPU of its own.", ge=1, le=256)
    lr: Real = key(2e-3, "Adam's learning rate for the networks.", gt=0, le=10)
    final_lr_fraction: Real = key(0.1, "The rate falls linearly to this share of itself.", ge=0, le=1)
    max_grad_norm: Real = key(10.0, "Clip the networks' gradient to this norm. 0 does not clip.", ge=0)
    tame_outliers: bool = key(True, "Clip an outlying observation, and let the values recover from an outlying reward.")
    threads: Count = key(0, "CPU threads of each replica. 0 fits them to the machine.", ge=0, le=256)
    precision: Literal["float32", "bfloat16"] = key(
        "float32", "Of the value network's products. bfloat16 is used only where the device has it."
    )
    compile: bool = key(False, "Run the update through torch.compile, and on a GPU as a CUDA graph. It needs g++.")


class SyncConfig(Section):
    mode: Literal["sync", "async"] = key("sync", "Samplers wait for each round's weights, or go on.")
    max_lag: Count = key(1, "async: most rounds by which data may trail the learner.", ge=0, le=100)
    pull_every: Count = key(1, "async: a sampler looks for newer weights after this many results.", ge=1)

    @property
    def lag_bound(self) -> int:
        return self.max_lag if self.mode == "async" else 0


class ClusterConfig(Section):
    backend: Literal["ray", "inline"] = key("ray", "inline runs every role in one process, without Ray.")
    address: str = key("", "A running Ray cluster: auto, or host:port. Empty starts a private one.")
    samplers: Count = key(0, "Sampler actors. 0 starts as many as help, and one if inline.", ge=0, le=10_000)
    sampler_cores: Count = key(
        0, "Cores of each sampler, all on one node. 0 is one, unless cluster.samplers is 0 too.", ge=0, le=256
    )
    min_samplers: Count = key(1, "Start with this many if the cluster has no room for more yet.", ge=1)
    start_seconds: Real = key(600.0, "How long to wait for a role to start, or for a first unroll.", gt=0)
    hang_seconds: Real = key(30.0, "The least time after which a silent role counts as hung.", gt=0)
    ship: Names = key((), "Modules to send to every node, beyond those that the env is seen to import.")


class EvalConfig(Section):
    every_steps: Count = key(200_000, "Score the policy this often. 0 never does.", ge=0)
    episodes: Count = key(10, "Episodes in each such evaluation.", ge=1, le=100_000)
    max_steps: Count = key(0, "Cut an evaluation episode here. 0: the env's own limit, or 10,000.", ge=0)
    kwargs: dict[str, Any] = key({}, "Added to the env's keyword arguments in evaluation.")
    wrappers: Literal["env"] | Wrappers = key("env", "Used in place of env.wrappers in evaluation. env keeps those.")
    stochastic: bool = key(False, "Score sampled actions, and not the most likely ones.")

    @field_validator("kwargs", "wrappers")
    @classmethod
    def _tables_can_be_saved(cls, value: Any) -> Any:
        return value if value == "env" else _can_be_saved(value)


class RunConfig(Section):
    dir: str = key("", "The run folder, new or empty. By default a new one under runs/.")
    seed: Count = key(0, "Every random stream derives from it.", ge=0, lt=2**63)
    total_steps: Count = key(1_000_000, "The budget in real env steps.", ge=1, le=10**15)
    max_seconds: Real = key(0.0, "The budget in seconds of training. 0 sets none.", ge=0)
    target_return: Real = key(math.inf, "Stop once an evaluation scores this much.", gt=-math.inf, allow_inf_nan=True)
    init_from: str = key(
        "", "A run, its mirror's URL or a checkpoint file, whose weights and statistics to start with."
    )
    restart_schedules: bool = key(False, "When a resume raises the budget, start the schedules again over the rest.")
    checkpoint_seconds: Real = key(10.0, "Save after the first round that ends this long after the last save.", ge=0)
    keep_checkpoints: Count = key(3, "How many of the newest checkpoints to keep, besides the best.", ge=1)
    snapshot_steps: Count = key(0, "Keep a checkpoint for good at each multiple of these steps. 0 keeps none.", ge=0)
    mirror: str = key("", "An fsspec URL that is kept a copy of the run folder.")


class Config(Section):
    """All the settings of a run. `vmpo.load_config` makes one from a preset or a file."""

    env: EnvConfig = EnvConfig()
    batch: BatchConfig = BatchConfig()
    policy: PolicyConfig = PolicyConfig()
    loss: LossConfig = LossConfig()
    multipliers: MultipliersConfig = MultipliersConfig()
    popart: PopArtConfig = PopArtConfig()
    learner: LearnerConfig = LearnerConfig()
    sync: SyncConfig = SyncConfig()
    cluster: ClusterConfig = ClusterConfig()
    eval: EvalConfig = EvalConfig()
    run: RunConfig = RunConfig()

    @property
    def import_paths(self) -> list[str]:
        """Every env id and wrapper path that training or evaluation uses."""
        return list(dict.fromkeys([*self.env.import_paths, *self.eval_env.import_paths]))

    @property
    def eval_env(self) -> EnvConfig:
        """The env that policies are scored on. It steps on MuJoCo itself, whatever they were trained on."""
        env, own = self.env, self.eval
        tasks = tuple(task.model_copy(update={"kwargs": task.kwargs | own.kwargs}) for task in env.tasks)
        wrappers = env.wrappers if own.wrappers == "env" else own.wrappers
        changes = {"kwargs": env.kwargs | own.kwargs, "tasks": tasks, "wrappers": wrappers, "physics": "mujoco"}
        return env.model_copy(update=changes)

    @model_validator(mode="after")
    def _every_sampler_has_an_env(self) -> Self:
        cluster, envs = self.cluster, self.env.num_envs
        for name in ("samplers", "min_samplers"):
            if (count := getattr(cluster, name)) > envs:
                raise ValueError(f"cluster.{name} ({count}) exceeds env.num_envs ({envs}): each needs an env")
        if (cores := (cluster.samplers or cluster.min_samplers) * cluster.sampler_cores) > envs:
            raise ValueError(
                f"cluster.sampler_cores gives {cores} cores in all to env.num_envs ({envs}): each needs one"
            )
        if 0 < cluster.samplers < cluster.min_samplers:
            raise ValueError("cluster.min_samplers exceeds cluster.samplers")
        return self

    @model_validator(mode="after")
    def _every_replica_has_an_unroll(self) -> Self:
        replicas, unrolls = self.learner.replicas, self.batch.batch_size
        if replicas > unrolls:
            raise ValueError(
                f"learner.replicas ({replicas}) exceeds batch.batch_size ({unrolls}): each needs an unroll"
            )
        return self

    @model_validator(mode="after")
    def _a_target_can_be_seen(self) -> Self:
        if self.run.target_return < math.inf and not self.eval.every_steps:
            raise ValueError("run.target_return is an evaluation's score, so eval.every_steps cannot be 0")
        return self
