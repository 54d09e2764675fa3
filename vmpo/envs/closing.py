"""Every env that was made gets closed."""

import logging
import math
import time
from typing import Any, TypeVar

from vmpo.redaction import redacted

Closable = TypeVar("Closable")
log = logging.getLogger(__name__)


class OpenEnvs:
    def __init__(self) -> None:
        self._envs: list[Any] = []
        self._warned = False

    def add(self, env: Closable) -> Closable:
        self._envs.append(env)
        return env

    def close(self, seconds: float = math.inf) -> bool:
        """Close them in turn for about `seconds`, going on past any that fails. Returns whether all are closed."""
        started = time.monotonic()
        while self._envs and time.monotonic() - started < seconds:
            try:
                self._envs.pop().close()
            except (Exception, SystemExit) as error:
                if not self._warned:
                    log.warning("warning: the env's close raised %s", redacted(repr(error)))
                self._warned = True
        return not self._envs
