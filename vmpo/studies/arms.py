"""From `--vary` flags to the arms of a comparison."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from vmpo.config import Config
from vmpo.config.loading import canonical, literal, override, parse_value
from vmpo.errors import InputError

MAX_RUNS = 1000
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
    return {", ".join(f"{key}={text}" for key, text in values.items()): _arm(base, values) for values in arms}


def _arm(base: Config, typed: dict[str, str]) -> Arm:
    bare = {key: _unquoted(text) for key, text in typed.items()}
    # An env's argument has no type to go by, so there the quotes also say that it is text.
    as_text = {key for key in typed if key.count(".") > 1 and bare[key] != typed[key]}
    return Arm(
        bare, override(base, {key: text if key in as_text else parse_value(key, text) for key, text in bare.items()})
    )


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
