"""Bring one run of a comparison to its end, from wherever it is, and score it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vmpo.config import Config
from vmpo.config.loading import override, value_of
from vmpo.policy.evaluation import scores_of
from vmpo.policy.trained import Policy
from vmpo.policy.trust import ALL_KEYS
from vmpo.storage import folder
from vmpo.storage.checkpoints import Checkpoints
from vmpo.storage.files import write_atomically
from vmpo.storage.reading import find_checkpoint
from vmpo.studies.circumstances import record, recorded
from vmpo.studies.shares import Share
from vmpo.training import launch

FINAL_EPISODES = 30
_FINAL = "final.json"
_MAY_HOLD_SECRETS = ("env.kwargs", "eval.kwargs", "policy.encoder_kwargs", "run.mirror")


class Run(NamedTuple):
    arm: str
    label: str  # on the console, as in [2 of 6]
    config: Config

    @property
    def title(self) -> str:
        return f"{self.label} {self.arm}, seed {self.config.run.seed}"


def final_score(config: Config) -> dict[str, Any] | None:
    """None until the run is finished and scored on its own seed. Without a checkpoint, any score has to do."""
    path = Path(config.run.dir)
    score = json.loads((path / _FINAL).read_bytes()) if (path / _FINAL).exists() else None
    return score if score and ("seed" in score or not Checkpoints(path).paths()) else None


def finish(config: Config, share: Share) -> None:
    path = Path(config.run.dir).absolute()
    history = recorded(path)

    def note(line: dict[str, float]) -> None:
        """After a round, so that a start which trained nothing leaves no mark."""
        now = share.circumstances
        if now.on_cluster and now.parallel > 1 and line["samplers/alive"] < share.samplers:
            now = now._replace(crowding="a run had fewer samplers than its share for a time")
        if now not in history:
            history.append(now)
            record(path, history)

    changes: dict[str, Any] = {"cluster.address": config.cluster.address}
    if any(each.parallel > 1 for each in (*history, share.circumstances)):  # a stored count may be another share's
        changes["cluster.samplers"] = share.samplers
    if not (path / folder.CONFIG).exists():
        launch.train(override(config, changes), on_round=note)
    elif not (path / _FINAL).exists():
        # What the command names needs no trust, and has its secrets.
        given = {key: value_of(config, key) for key in (*ALL_KEYS, *_MAY_HOLD_SECRETS)}
        launch.resume(config.run.dir, given | changes, on_round=note)
    policy = Policy(replace(find_checkpoint(path), config=config))
    main, sampled = scores_of(policy, FINAL_EPISODES, config.run.seed)
    write_atomically(path / _FINAL, json.dumps(main | {"seed": config.run.seed, "stochastic": sampled}).encode())
