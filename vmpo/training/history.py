"""What run.json records of each start, beyond the machine: its command, what it changed, and how it ended."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vmpo.config import Config
from vmpo.config.loading import changed_keys, shown
from vmpo.envs.digest import env_digest
from vmpo.errors import InputError, SaveError
from vmpo.redaction import command_line, redacted
from vmpo.storage import folder


def next_start(config: Config, *earlier: Config) -> dict[str, Any]:
    """The run's identity with this start added. `earlier` are the settings that it has had, oldest first."""
    changed = {
        key: {"from": shown(before, key), "to": shown(config, key)}
        for before in earlier
        for key in changed_keys(config, before)
        if key != "run.dir"
    }
    program, *arguments = sys.argv or [""]
    command = command_line(["vmpo" if Path(program).parts[-2:] == ("vmpo", "__main__.py") else program, *arguments])
    path = Path(config.run.dir)
    identity = folder.next_identity(path, command=command, changed=changed, env_digest=env_digest(config))
    if not folder.has_trained(path):  # the env may have been mended since, and no round was of the broken one
        for start in identity["starts"][:-1]:
            start.pop("env_digest", None)
    return identity


@contextmanager
def recording_the_end(path: Path, identity: dict[str, Any]) -> Iterator[dict[str, str]]:
    """The caller sets "how" in what this gives, unless it raises. A start that is killed is marked by the next."""
    pinned, ended = folder.Pinned(path), {"how": "finished"}
    try:
        yield ended
    except BaseException as error:
        how = "refused" if isinstance(error, InputError) else "failed" if isinstance(error, Exception) else "stopped"
        ended |= {"how": how, "cause": redacted(str(error) or type(error).__name__).strip().rpartition("\n")[2]}
        raise
    finally:
        identity["starts"][-1]["ended"] = ended | {"time": folder.now()}
        with suppress(SaveError):  # a folder that is full or gone has been told of already
            pinned.require()
            folder.write_identity(pinned.path, identity)
