"""The settings of a run: their schema, and how presets, files, flags and stored runs become one."""

from vmpo.config.schema import (
    BatchConfig,
    ClusterConfig,
    Config,
    EnvConfig,
    EvalConfig,
    LearnerConfig,
    LossConfig,
    MultipliersConfig,
    PolicyConfig,
    PopArtConfig,
    RunConfig,
    SyncConfig,
    Wrapper,
)

__all__ = [
    "BatchConfig",
    "ClusterConfig",
    "Config",
    "EnvConfig",
    "EvalConfig",
    "LearnerConfig",
    "LossConfig",
    "MultipliersConfig",
    "PolicyConfig",
    "PopArtConfig",
    "RunConfig",
    "SyncConfig",
    "Wrapper",
]
