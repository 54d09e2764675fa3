"""A run's settings: their schema, and how presets, files, flags and stored runs are merged into a `Config`."""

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
