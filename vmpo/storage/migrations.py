"""A checkpoint of an earlier format, brought up to date before anything reads it. Renamed tensors belong here too."""

from typing import Any


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """`saved` is the contents of a checkpoint's file."""
    if saved["format"] == 1:  # these keys came later, and the values keep what a run did without them
        return (
            {"env_digest": ""} | saved | {"spaces": {"observation": None, "ignores_constants": False} | saved["spaces"]}
        )
    return saved
