"""From presets, TOML files and dotted keys to a checked `Config`."""

import difflib
import json
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from vmpo.config.migrations import missing_keys
from vmpo.config.schema import Config, Count
from vmpo.config.secrets import with_secrets
from vmpo.errors import InputError
from vmpo.redaction import hidden, learn_secrets

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
KEYS: dict[str, FieldInfo] = {
    f"{section}.{name}": field for section, settings in Config() for name, field in type(settings).model_fields.items()
}
# Tables whose keys the user chooses, so the schema does not check them.
KWARGS = ("env.kwargs", "eval.kwargs", "policy.encoder_kwargs", "policy.images")


def load_config(source: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """The checked settings of a run.

    Args:
        source: A preset's name, a TOML file, or None for the defaults.
        overrides: Values by dotted key, such as {"run.seed": 1}. They take the place of the source's.
    """
    return _validate({} if source is None else read_tables(source), overrides or {})


def stored_config(tables: dict[str, Any]) -> Config:
    """Load a config that this or an earlier release wrote. Newer keys get values that preserve its behaviour."""
    return _validate(tables, missing_keys(tables))


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy of `config` with dotted keys changed."""
    return _validate(config.model_dump(), overrides)


def value_of(config: Config, key: str) -> Any:
    section, name = key.split(".")
    return getattr(getattr(config, section), name)


def shown(config: Config, key: str) -> Any:
    """A key's value in a form that is safe to store or print: plain types, and no secrets."""
    section, name = key.split(".")
    return hidden(getattr(config, section).model_dump(include={name})[name])


def changed_keys(config: Config, before: Config) -> list[str]:
    """The keys whose values differ between the two configs. A changed secret does not count."""
    return [key for key in KEYS if shown(config, key) != shown(before, key)]


def canonical(key: str) -> str:
    """Spell a known key with underscores."""
    parts = key.split(".")
    head = ".".join(parts[:2]).replace("-", "_")
    if head not in KEYS or (len(parts) > 2 and head not in KWARGS):
        raise InputError(_unknown_key(key))
    return ".".join([head, *parts[2:]])


def parse_value(key: str, text: str) -> Any:
    """Parse a flag's text according to the type of its key."""
    default = KEYS[key].default if key in KEYS else None
    if key == "eval.wrappers" and text != default:
        return parse_value("env.wrappers", text)
    if isinstance(default, str):
        return text
    value = literal(text)
    if key.count(".") > 1:
        return _argument(key, value)
    if isinstance(value, str) and isinstance(default, tuple):
        return [item.strip() for item in text.strip("[]()").split(",") if item.strip()]
    if isinstance(value, str) and isinstance(default, dict) and not (key == "policy.images" and text.isalpha()):
        return literal("{" + text + "}")
    return value


def nearest(word: str, known: Iterable[str]) -> str:
    """A suggestion to end a message with, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def _argument(key: str, value: Any) -> Any:
    """Parse an env's or encoder's argument. It has no declared type, so text like 0.3,1 is a list if numeric."""
    if value == "None":
        raise InputError(f"{key}: a config cannot hold None. Leave the key out, or use a factory")
    if isinstance(value, str) and "," in value:
        items = [literal(item.strip()) for item in value.strip("[]()").split(",")]
        if all(isinstance(item, int | float) for item in items):
            return items
    if key.endswith(".max_episode_steps"):
        with suppress(ValidationError):
            return whole_number(value)
    return value


def whole_number(value: Any) -> int:
    """Parse a count in any form that a config accepts. Raises `ValueError` if the value is not a count."""
    return TypeAdapter(Count).validate_python(value)


def literal(text: str) -> Any:
    """A TOML or JSON value, or else the text itself. What TOML would take for a date or a comment is text too."""
    if text in ("True", "False"):
        return text == "True"
    with suppress(ValueError):
        (value,) = tomllib.loads(f"table = {{value = {text.strip()}}}")["table"].values()
        return text if isinstance(value, date | time) else json.loads(json.dumps(value, default=str))
    try:
        return json.loads("0" + text if text.startswith(".") else text)
    except ValueError:
        return text


def read_tables(source: str | Path) -> dict[str, Any]:
    path = PRESETS.get(source, Path(source)) if isinstance(source, str) else source
    try:
        tables = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        presets = ", ".join(PRESETS)
        raise InputError(
            f"'{source}' is neither a file nor a preset ({presets}).{nearest(str(source), PRESETS)}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{source} is not UTF-8 text, as TOML must be") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}") from None
    if all(table == {} for table in tables.values()):
        raise InputError(f"{source} is empty: it sets no key. To train with the defaults, name no file")
    return with_secrets(tables, path.expanduser().parent)


def _validate(tables: dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    settings: dict[str, Any] = {}
    for section, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(_unknown_key(section))
        for name, value in table.items():
            _assign(settings, canonical(f"{section}.{name}"), value)
    for key, value in overrides.items():
        _assign(settings, canonical(key), str(value) if isinstance(value, Path) else value)
    learn_secrets(settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if len(problem["loc"]) < 2:  # a rule over several keys, which names them itself
            raise InputError(reason) from None
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{key} = {problem['input']!r}: {reason}") from None


def _assign(settings: dict[str, Any], key: str, value: Any) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        settings = settings.setdefault(parent, {})
        if not isinstance(settings, dict):
            raise InputError(f"cannot set {key}: {parent} is not a table")
    if isinstance(value, dict) and isinstance(settings.get(name), dict):
        value = settings[name] | value
    settings[name] = value


def _unknown_key(key: str) -> str:
    name = key.rpartition(".")[2].replace("-", "_")
    elsewhere = [known for known in KEYS if known.endswith(f".{name}")]
    hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else nearest(key, KEYS)
    return f"unknown key '{key}'.{hint or ' `vmpo train --help` lists the keys.'}"
