"""What run.json records of each start, beyond the machine: its command, what it changed, and how it ended."""

import json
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
from vmpo.storage.checkpoints import Checkpoint


def next_start(config: Config, stored: Config, resumed: Checkpoint | None) -> dict[str, Any]:
    """The run's identity with this start added. `stored` is config.toml's, which the user may have edited."""
    earlier, from_round = ([resumed.config, stored], resumed.counters.round) if resumed else ([stored], 0)
    changed = {
        key: {"from": shown(before, key), "to": shown(config, key)}
        for before in earlier
        for key in changed_keys(config, before)
        if key != "run.dir"
    }
    program, *arguments = sys.argv or [""]
    command = command_line(["vmpo" if Path(program).parts[-2:] == ("vmpo", "__main__.py") else program, *arguments])
    facts = {"command": command, "from_round": from_round, "changed": changed, "env_digest": env_digest(config)}
    plain = json.loads(json.dumps(facts, default=str), parse_constant=str)  # as it reads back, and JSON has no inf
    return folder.next_identity(Path(config.run.dir), **plain)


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
