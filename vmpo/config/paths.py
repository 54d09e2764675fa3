"""Paths as users type them."""

from pathlib import Path

from vmpo.errors import InputError


def local_path(text: str | Path, name: str) -> Path:
    """Expand a local path, and refuse a URL, which `Path` would treat as a local folder called "s3:"."""
    if "://" in str(text):
        raise InputError(f"{name} must be a local path, unlike {text}. run.mirror copies a run to a URL")
    return Path(text).expanduser()
