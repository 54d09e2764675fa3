import sys
import threading

import gymnasium
import pytest

from support import small_config
from vmpo.config import importing
from vmpo.envs.make import make_env
from vmpo.errors import InputError
from vmpo.runtime import definitions

SCRIPT = """
import toy_envs
LENGTH = 7
class Mine(toy_envs.Constant):
    def __init__(self):
        super().__init__(LENGTH)
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := type(sys)("__main__"))
    exec(SCRIPT, vars(module))
    gymnasium.register("Mine-v0", "__main__:Mine")
    yield module
    gymnasium.registry.pop("Mine-v0", None)
    importing.STAND_INS.clear()


@pytest.mark.parametrize("env_id", ["__main__:Mine", "__main__.Mine", "Mine-v0", "__main__:Mine-v0"])
def test_an_env_of_the_script_is_made_where_the_script_never_ran(env_id, script):
    packed = definitions.for_envs(config := small_config(env_id))
    del script.Mine, script.LENGTH, gymnasium.registry["Mine-v0"]
    definitions.unpack(packed)
    assert make_env(config.env).unwrapped.length == 7


def test_what_cannot_travel_or_is_not_there_is_named(script):
    script.LENGTH = threading.Lock()
    with pytest.raises(InputError, match=r"cannot send Mine.*lock"):
        definitions.for_envs(small_config("__main__:Mine"))
    with pytest.raises(InputError, match=r"no 'Other'.*running script or notebook"):
        make_env(small_config("__main__:Other").env)
