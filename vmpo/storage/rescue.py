"""A last save, somewhere else, when the run folder is gone or takes no more."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vmpo.config.loading import override
from vmpo.errors import SaveError
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.folder import write_config


def rescue(checkpoint: Checkpoint, run: Path) -> Path | None:
    """A new run folder that can be resumed: beside the old one, or else among the temporary files."""
    for parent in (run.parent, None):
        with suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix=f"{run.name}-rescued-", dir=parent))
            config = override(checkpoint.config, {"run.dir": path, "run.mirror": ""})
            try:
                Checkpoints(path).save(replace(checkpoint, config=config))
                write_config(path, config)
            except SaveError:
                shutil.rmtree(path)
            else:
                return path
    return None
