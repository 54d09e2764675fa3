"""Paths as users type them."""

from pathlib import Path

from vmpo.errors import InputError


def local_path(text: str | Path, name: str) -> Path:
    """`Path` would take a URL for a folder called "s3:", which is lost with the machine."""
    if "://" in str(text):
        raise InputError(f"{name} must be a local path, unlike {text}. run.mirror copies a run to a URL")
    return Path(text).expanduser()
