"""The arms of a comparison: made from `--vary` flags, or read back from its folder."""

import re
import tomllib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from vmpo.config import Config
from vmpo.config.loading import canonical, literal, override, parse_value
from vmpo.errors import InputError
from vmpo.redaction import hidden, redacted

MAX_RUNS = 1000
PLAN = "comparison.toml"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_TOKEN = re.compile(rf"(?<!\w)(?:{_QUOTED})|.", re.DOTALL)  # a quote within a word is an apostrophe


class Arm(NamedTuple):
    values: dict[str, str]  # of each varied key, as typed
    config: Config


def make_arms(base: Config, vary: Sequence[str], seeds: int) -> dict[str, Arm]:
    """Every combination of the values in texts such as "sync.mode=sync,async", by name."""
    choices: dict[str, list[str]] = {}
    count = seeds
    for text in vary:
        key, _, listed = text.partition("=")
        key, values = canonical(key.strip()), _split_values(listed)
        if key in ("run.seed", "run.dir", "run.mirror", *choices):
            raise InputError(f"--vary {text}: {key} is already set for each run")
        if len(values) < 2 or len(set(values)) < len(values) or "" in values:
            raise InputError(f"--vary {text}: give two or more different values, as in {key}=A,B")
        choices[key], count = values, count * len(values)
    if count > MAX_RUNS:
        raise InputError(f"that makes {count:,} runs; the limit is {MAX_RUNS:,}")
    arms = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    configs = [override(base, {key: _value(key, text) for key, text in typed.items()}) for typed in arms]
    made = {}
    for typed, config in zip(arms, configs, strict=True):  # only now are all their secrets known
        shown = {key: _shown(key, text, choices[key]) for key, text in typed.items()}
        name = ", ".join(f"{key}={text}" for key, text in shown.items())
        made[name] = Arm({key: _unquoted(text) for key, text in shown.items()}, config)
    return made


def arm_folder(number: int, name: str) -> str:
    return f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', name)[:100]}"


def stored_arms(comparison: Path) -> dict[str, dict[str, Any]]:
    """Each arm's settings as they were asked for, before any run chose values for its machine."""
    try:
        return dict(tomllib.loads((comparison / PLAN).read_text("utf-8"))["arms"])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{comparison / PLAN} is damaged: it is not TOML with a table of arms") from None


def _value(key: str, text: str) -> Any:
    """Parse one `--vary` value. An env's argument has no declared type, so quoting it makes it a string."""
    bare = _unquoted(text)
    return bare if key.count(".") > 1 and bare != text else parse_value(key, bare)


def _shown(key: str, text: str, choices: list[str]) -> str:
    """A value for display. Secret values are hidden, and distinguished by their position in `choices`."""
    shown = redacted(hidden(text, key))
    return text if shown == text else f"{shown} ({choices.index(text) + 1})"


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    return text[1:-1] if literal(text) == text else literal(text)  # TOML's escapes, where they are valid


def _split_values(text: str) -> list[str]:
    """Split at the commas that are outside all brackets and quotes."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "[{(") - (token in "]})")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
