"""A checkpoint of an earlier format, brought up to date before anything reads it."""

from typing import Any


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """`saved` is a checkpoint file's contents, in any format up to the present one."""
    return saved
