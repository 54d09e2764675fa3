import tomllib

from support import TESTS
from vmpo.config.loading import KEYS
from vmpo.config.migrations import ADDED_KEYS

RELEASED = TESTS / "fixtures" / "format-1" / "hopper"


def test_every_key_since_the_release_has_a_migration():
    released = tomllib.loads((RELEASED / "config.toml").read_text())
    assert KEYS.keys() - {f"{section}.{name}" for section in released for name in released[section]} == set(ADDED_KEYS)
