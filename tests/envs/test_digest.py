"""An edit to the env's code or model is a change of env, and no other edit is."""

import importlib
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import vmpo
from support import small_config, small_flags, train_small
from vmpo.cli import main
from vmpo.storage.checkpoints import Checkpoint
from vmpo.studies.plot import by_setting

FILES = {
    "shop/__init__.py": "",
    "shop/env.py": '''
"""A shop."""
from misleading_envs import Wage
from . import rules

def make(**_):
    model = f"assets/{'robot'}.xml"  # as a MuJoCo env would name it
    return Wage(rules.WAGE)
''',
    "shop/rules.py": "import tariffs\nWAGE = 100.0 * tariffs.RATE",
    "shop/train.py": "SEEDS = 3",
    "shop/assets/robot.xml": '<mujoco><!-- first --><compiler meshdir="m"/><include file="parts/leg.xml"/></mujoco>',
    "shop/assets/parts/leg.xml": '<geom size="1"/><mesh file="foot.stl"/>',
    "shop/assets/parts/foot.stl": "solid 1",
    "tariffs.py": "RATE = 1",
    "other/terrain.xml": '<geom size="1"/>',
}
SHOP = "shop.env:make"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change a file of the user's, as between two commands."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "tariffs")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def edit(name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))
        forget()

    for name, text in FILES.items():
        (tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "code" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "code")
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield edit
    forget()


@pytest.mark.parametrize(
    ("change", "counts"),
    [
        (("shop/env.py", "Wage(", "Wage(2 * "), True),
        (("shop/rules.py", "100", "10"), True),
        (("tariffs.py", "1", "2"), True),
        (("shop/assets/robot.xml", "<mujoco>", '<mujoco model="b">'), True),
        (("shop/assets/parts/leg.xml", "1", "2"), True),
        (("shop/assets/parts/foot.stl", "1", "2"), True),
        (("other/terrain.xml", "1", "2"), True),
        (("shop/env.py", "A shop", "The shop"), False),
        (("shop/env.py", "would name it", "names it\n"), False),
        (("shop/assets/robot.xml", "first", "second"), False),
        (("shop/train.py", "3", "5"), False),
    ],
    ids=str,
)
def test_the_digest_follows_what_the_env_uses(change, counts, edit):
    from vmpo.envs.digest import env_digest

    before = env_digest(config := small_config(SHOP, xml_file="./other/terrain.xml"))
    edit(*change)
    assert (env_digest(config) != before) == counts
    assert not env_digest(small_config("Ant-v5"))


SCRIPT = """
import gymnasium
from misleading_envs import Wage
from support import small_config
from vmpo.envs.digest import env_digest

seed, _ = 4, 0
PAY = {"hourly": 1}
PAY["overtime"] = 2

class Job(Wage):
    def reset(self, *, seed=None, options=None):
        self.wage = PAY["hourly"] LONG_SUM
        return super().reset(seed=seed)

gymnasium.register("Job-v0", lambda **_: Job(), kwargs={"places": {(3, 3): 5.0}})
digest = env_digest(small_config(NAME, {"run.seed": seed}))
del gymnasium.registry["Job-v0"]
""".replace("LONG_SUM", "+ 0" * 400)


@pytest.mark.parametrize("name", ["__main__:Job", "Job-v0"])
@pytest.mark.parametrize(("old", "new", "counts"), [("= 4", "= 5", False), ("= 2", "= 3", True), (": 1", ": 2", True)])
def test_of_a_script_only_the_envs_part_counts(name, old, new, counts, edit):
    def digest():
        return runpy.run_path("script.py", {"NAME": name}, "__main__")["digest"]

    Path("script.py").write_text(SCRIPT)
    before = digest()
    edit("script.py", old, new)
    assert before
    assert (digest() != before) == counts


def test_after_an_edit_the_best_can_be_beaten_and_plots_keep_the_runs_apart(edit, tmp_path):
    runs = [train_small(tmp_path / str(seed), SHOP, {"eval.every_steps": 100, "run.seed": seed}) for seed in (0, 1)]
    assert len(by_setting(runs)) == 1
    edit("shop/rules.py", "100.0", "1.0")
    runs.append(train_small(tmp_path / "2", SHOP, {"eval.every_steps": 100}))
    assert list(by_setting(runs).values()) == [runs[:2], runs[2:]]
    vmpo.resume(runs[0], {"run.total_steps": 500}, quiet=True)
    assert Checkpoint.read(runs[0] / "checkpoints" / "best.pt").merit == (True, 3)


def test_a_comparison_pools_no_seeds_from_before_an_edit_with_new_ones(edit, tmp_path, capsys):
    def compare(seeds):
        flags = small_flags(SHOP, {"cluster.backend": "inline"})
        return main(list(map(str, ["compare", "--out", tmp_path / "out", "--seeds", seeds, *flags])))

    edit("shop/rules.py", "100.0 * tariffs.RATE", "'a fault'")
    assert compare(1) == 1  # runs that never trained are of no env
    edit("shop/rules.py", "'a fault'", "100.0")
    assert compare(1) == 0
    edit("shop/rules.py", "100.0", "1.0")
    assert compare(2) == 2
    assert "code or model has changed" in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*/seed-1"))
    assert compare(1) == 0
    shutil.move(tmp_path / "out", tmp_path / "earlier")
    assert compare(2) == 0
    for run in tmp_path.glob("earlier/*/seed-0"):  # as if it had been edited while they all ran at once
        shutil.copytree(run, tmp_path / "out" / run.relative_to(tmp_path / "earlier"), dirs_exist_ok=True)
    assert compare(2) == 2
