"""A config as the text that is stored: without its secrets, and with a seal that shows who ran it.

The seal is an HMAC of the settings that name code, under a key that never leaves this user's home.
"""

import hmac
import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from vmpo.config import Config
from vmpo.redaction import hidden

_SEAL = "# seal: "
_SEALED: Any = {
    "env": {"id", "kwargs", "wrappers", "tasks"},
    "eval": {"kwargs", "wrappers"},
    "policy": {"encoder", "encoder_kwargs"},
    "loss": {"objective"},
    "cluster": {"address"},
}


def as_text(config: Config) -> str:
    """Serialise and seal a config that this user runs. The seal is omitted if the home folder is not writable."""
    text = tomli_w.dumps(hidden(config.model_dump()))
    with suppress(OSError, RuntimeError):
        _make_key()
        text += f"\n{_seal(config)}\n"
    return text


def is_own(text: str, config: Config) -> bool:
    """Whether `text` carries this user's seal. `config` is the result of parsing `text`."""
    try:
        return _seal(config) in text.splitlines()
    except (OSError, RuntimeError):
        return False


def _seal(config: Config) -> str:
    named = json.dumps(hidden(config.model_dump(include=_SEALED)), sort_keys=True, default=str)
    return _SEAL + hmac.digest(_key_path().read_bytes(), named.encode(), "sha256").hex()


def _key_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "vmpo", "key")


def _make_key() -> None:
    if (path := _key_path()).exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as new, suppress(FileExistsError):
        new.write(secrets.token_bytes(32))
        os.link(new.name, path)  # if several runs start together, the first one's key is kept
