"""A stored config has *** for each secret. The secrets are in a file beside it, which no mirror copies."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from vmpo.config.schema import Config
from vmpo.errors import InputError
from vmpo.redaction import HIDDEN, hidden, leaves

SECRETS = ".secrets.json"
_ANY_SECRET = "0123456789abcdef"


def secrets_of(config: Config) -> list[dict[str, Any]]:
    """The contents of the secrets file: each secret's path within the config, and its value."""
    tables = config.model_dump()
    pairs = zip(leaves(tables), leaves(hidden(tables)), strict=True)
    return [{"at": path, "value": value} for (path, value), (_, shown) in pairs if shown != value]


def with_secrets(tables: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Restore a folder's secrets to a stored config's tables, except where a value has been edited since."""
    with suppress(OSError, ValueError):  # `require_secrets` reports any missing secret that is needed
        for secret in json.loads((folder / SECRETS).read_bytes()):
            with suppress(LookupError, TypeError):
                *parents, last = secret["at"]
                if (table := reduce(getitem, parents, tables))[last] == _hidden_at(secret["at"], secret["value"]):
                    table[last] = secret["value"]
    return tables


def require_secrets(
    config: Config, under: tuple[str, ...] = ("env", "eval", "policy", "cluster", "run.mirror")
) -> None:
    """Refuse a config that still has *** where a secret belongs, `under` these sections or keys."""
    for path, value in leaves(config.model_dump()):
        is_hidden = HIDDEN in str(value) and _hidden_at(path, str(value).replace(HIDDEN, _ANY_SECRET)) == value
        if is_hidden and (key := ".".join(map(str, path))).startswith(under):
            flag = key if all(isinstance(step, str) for step in path) else ".".join(path[:2])
            raise InputError(
                f"{key} holds a secret, which is kept only in {SECRETS} in the run's first folder. "
                f"Give it again with --{flag}, or copy that file"
            )


def _hidden_at(path: Sequence[str | int], value: Any) -> Any:
    """What `value` would be stored as, with secrets hidden, if it stood at `path` in a config."""
    for step in reversed(path):
        value = {step: value} if isinstance(step, str) else [value]
    return next(leaves(hidden(value)))[1]
