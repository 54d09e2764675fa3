"""Config keys as command-line flags."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import tomli_w

from vmpo.config.loading import KEYS, KWARGS, canonical, parse_value
from vmpo.errors import InputError


def split_flags(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The `--section.key VALUE` pairs as overrides, and the other arguments."""
    overrides: dict[str, Any] = {}
    rest, waiting = [], list(arguments)
    while waiting:
        word = waiting.pop(0)
        name, equals, text = word.removeprefix("--").partition("=")
        if not word.startswith("--") or "." not in name:
            rest.append(word)
            continue
        key = canonical(name)
        if not equals:
            if waiting and not waiting[0].startswith("--"):
                text = waiting.pop(0)
            elif key in KEYS and isinstance(KEYS[key].default, bool):
                text = "true"
            else:
                raise InputError(f"--{name} needs a value")
        value = parse_value(key, text)
        if key in KWARGS and isinstance(value, dict):  # merge the table with earlier flags for this key
            overrides |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            overrides[key] = value
    return overrides, rest


def describe_key(key: str) -> tuple[str, str, str]:
    """A key's choices (if it has a fixed few), default and help."""
    field = KEYS[key]
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    default = field.default
    if isinstance(default, tuple | dict):
        text = json.dumps(default)
    else:
        text = tomli_w.dumps({"": default}).partition(" = ")[2].strip()
    return ", ".join(choices), text, field.description or ""


def keys_help() -> str:
    lines = ["config keys, with their defaults (- and _ are the same; 1e6 and 1M are counts; lists are 64,64):"]
    for key in KEYS:
        choices, default, description = describe_key(key)
        lines.append(f"  --{key} {default}" + (f"  ({choices})" if choices else ""))
        lines += textwrap.wrap(description, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
