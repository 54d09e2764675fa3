"""Recognise obvious secrets, and keep them out of vmpo's files and messages."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|(^|_)(pass|pwd|secret|credential|auth|authorization|cookie)|token"
    r"|(api|access|secret|private|licen[cs]e|auth|account|subscription|client|openai|anthropic|wandb|aws)_?key)"
    r"s?(_?\d+)?$"
)
_HAS_OTHER_USES = re.compile(
    r"(^|_)(?<!api_)(?<!auth_)(?<!access_)(?<!client_)(token|secret|cookie|pass|auth)s?(_?\d+)?$"
)
_WORD = re.compile(r"[A-Za-z]{0,5}|.{0,3}|<.*>|\[.*\]")  # values that are not secrets, such as a game's token
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:]*:)(?!\d+[/?#])((?:(?!://)\S)+)(?=@)")
_URL_TOKEN = re.compile(r"(?:(?<=https://)|(?<=http://))[\w-]{16,}(?=@)")  # in place of a user's name
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+=)([^\s&#;,'\"(){}\[\]]+)")
_SIGNS_A_URL = ("key", "token", "sig", "signature", "x_amz_signature", "x_goog_signature")
_SHORTEST = 4  # anything shorter is also part of ordinary text
_known: set[str] = set()


def hidden(value: Any, name: str = "") -> Any:
    """A copy of a config's tables, or of one value under its name, without the secrets."""
    if isinstance(value, dict):
        return {key: hidden(each, _name_within(name, key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(each, name) for each in value]
    if _is_secret(name, value):
        return HIDDEN
    return _within(value) if isinstance(value, str) else value


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each plain value within tables and lists, with the keys and indices that lead to it."""
    if not isinstance(value, dict | list | tuple):
        yield path, value
        return
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, step))


def learn_secrets(tables: dict[str, Any]) -> None:
    """Remember a config's secrets, so that `redacted` hides them anywhere, even in an env's own exception."""
    for (_, value), (_, shown) in zip(leaves(tables), leaves(hidden(tables)), strict=True):
        if shown is value or not isinstance(shown, str) or shown == value:
            continue
        parts = re.fullmatch("(.*)".join(map(re.escape, shown.split(HIDDEN))), str(value), re.DOTALL)
        for secret in parts.groups() if parts else ():
            _known.update(form for form in (secret, unquote(secret), repr(secret)[1:-1]) if len(form) >= _SHORTEST)


def redacted(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return _within(text)


def printable(text: str) -> str:
    """Escape the control codes in `text`, since on a terminal they could hide other text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def command_line(words: Sequence[str]) -> str:
    """The command as it could be typed again, with its secrets hidden."""
    shown = []
    for before, word in pairwise(["", *words]):
        is_a_value = before.startswith("--") and "=" not in before and not word.startswith("--")
        shown.append(HIDDEN if is_a_value and _is_secret(before, word) else redacted(word))
    return shlex.join(shown)


def _name_within(table: str, key: str) -> str:
    """The name that decides if a value is secret: its table's if that is a secret's name, or else its own key."""
    return table if _SECRET_NAME.search(_snake_case(table)) else key


def _is_secret(name: Any, value: Any) -> bool:
    if not _SECRET_NAME.search(words := _snake_case(str(name))):
        return False
    if _HAS_OTHER_USES.search(words):
        return isinstance(value, str) and not _WORD.fullmatch(value)
    return type(value) is int or (isinstance(value, str) and value != "")  # a flag's digits arrive as a number


def _within(text: str) -> str:
    """Hide the secrets within text: in URLs, and in pairs such as password=x."""

    def assigned(found: re.Match[str]) -> str:
        name, in_query = found[1][:-1], found.string[found.start() - 1] in "?&"
        is_secret = _is_secret(name, found[2]) or (in_query and _snake_case(name) in _SIGNS_A_URL)
        return found[1] + HIDDEN if is_secret else found[0]

    return _ASSIGNMENT.sub(assigned, _URL_TOKEN.sub(HIDDEN, _URL_PASSWORD.sub(rf"\1{HIDDEN}", text)))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
