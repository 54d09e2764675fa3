"""What is plainly a secret, and how it is kept out of what vmpo writes and says."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(^|_)(pass(word|wd|phrase)|pwd|secret|credentials?|authorization|cookie|(auth|access|api)?token"
    r"|(api|access|secret|private|licen[cs]e|auth|account|subscription|client)_?key)$"
)
_OF_A_VOCABULARY = re.compile(r"(^|_)(pad|bos|eos|unk|sep|cls|mask|start|end|stop|blank|goal|per)_token$")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)(?!\d+/)((?:(?!://)\S)+)(?=@)")
_URL_QUERY = re.compile(r"(?<=[?&;])([\w.-]+=)([^\s&#;'\"]+)")
_SIGNS_A_URL = ("key", "sig", "signature", "x_amz_signature", "x_goog_signature")
_SHORTEST = 4  # anything shorter is also part of ordinary text
_known: set[str] = set()


def hidden(value: Any, name: str = "") -> Any:
    """A copy of a config's tables, or of one value under its name, without the secrets."""
    if isinstance(value, dict):
        return {key: hidden(each, key) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(each, name) for each in value]
    if _is_secret(name, value):
        return HIDDEN
    return _in_urls(value) if isinstance(value, str) else value


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each plain value within tables and lists, with the keys and indices that lead to it."""
    if not isinstance(value, dict | list | tuple):
        yield path, value
        return
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, step))


def learn_secrets(tables: dict[str, Any]) -> None:
    """From now on `redacted` knows these secrets wherever they turn up, as in an env's own exception."""
    for (_, value), (_, shown) in zip(leaves(tables), leaves(hidden(tables)), strict=True):
        if shown is value or not isinstance(shown, str) or shown == value:
            continue
        parts = re.fullmatch("(.*)".join(map(re.escape, shown.split(HIDDEN))), str(value), re.DOTALL)
        for secret in parts.groups() if parts else ():
            _known.update(form for form in (secret, unquote(secret), repr(secret)[1:-1]) if len(form) >= _SHORTEST)


def redacted(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return _in_urls(text)


def command_line(words: Sequence[str]) -> str:
    """As it can be typed again, apart from its secrets."""
    shown = []
    for before, word in pairwise(["", *words]):
        flag, _, value = word.partition("=")
        if before.startswith("--") and "=" not in before and not word.startswith("--") and _is_secret(before, word):
            word = HIDDEN
        elif _is_secret(flag, value):
            word = f"{flag}={HIDDEN}"
        shown.append(redacted(word))
    return shlex.join(shown)


def _is_secret(name: Any, value: Any) -> bool:
    words = _snake_case(str(name))
    if not _SECRET_NAME.search(words) or _OF_A_VOCABULARY.search(words):
        return False
    is_a_pin = type(value) is int and re.search(r"(pass[a-z]+|pwd|key)$", words)  # a flag's digits arrive as a number
    return bool(is_a_pin or (isinstance(value, str) and value))


def _in_urls(text: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        name = found[1][:-1]
        return found[1] + HIDDEN if _is_secret(name, found[2]) or _snake_case(name) in _SIGNS_A_URL else found[0]

    return _URL_QUERY.sub(parameter, _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)) if "://" in text else text


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
