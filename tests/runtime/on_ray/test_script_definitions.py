import sys
import threading

import gymnasium
import numpy as np
import pytest

from support import small_config
from vmpo.config import importing
from vmpo.envs.make import make_env
from vmpo.envs.probe import probe
from vmpo.errors import InputError
from vmpo.runtime.on_ray import actors, script_definitions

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
    packed = script_definitions.pack(config := small_config(env_id), "sampler")
    del script.Mine, script.LENGTH, gymnasium.registry["Mine-v0"]
    script_definitions.unpack(packed)
    assert make_env(config.env).unwrapped.length == 7


def test_what_cannot_travel_or_is_not_there_is_named(script):
    script.LENGTH = threading.Lock()
    with pytest.raises(InputError, match=r"cannot send Mine.*lock"):
        script_definitions.pack(small_config("__main__:Mine"), "sampler")
    with pytest.raises(InputError, match=r"no 'Other'.*running script or notebook"):
        make_env(small_config("__main__:Other").env)


@pytest.mark.parametrize("env_id", ["nowhere:Env", "needs_more:Env"], ids=["the env's", "one that it imports"])
def test_a_module_that_a_node_lacks_is_named_with_the_way_to_send_it(env_id, tmp_path, monkeypatch):
    (tmp_path / "needs_more.py").write_text("import nowhere")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(actors.Sampler, "_prepare_for_envs", lambda _: None)  # it would change this process's signals
    actor = actors.Sampler(small_config(env_id), probe(small_config().env), b"", sees_gpus=True, kernels={})
    with pytest.raises(InputError, match=r"(?s)'nowhere'.*cluster\.ship"):
        actor.start([1], np.random.SeedSequence(0), 0, 0.0)
