"""Each script in examples/ runs as it is written. All but Taxi's have their budgets cut."""

import re
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from gymnasium.envs.toy_text import TaxiEnv

import vmpo
from support import TESTS, last_line, lines_of, newest

EXAMPLES = TESTS.parent / "examples"
SHORT = {"run.total_steps": 5000, "env.kwargs.max_episode_steps": 20}
# Loopback as the only network, and processes that end with the command.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Inline, in an empty folder. It gives the run, and the lines of "name: number" that the script printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, changes):
        load = vmpo.load_config
        inline = {"cluster.backend": "inline"} | changes
        monkeypatch.setattr(vmpo, "load_config", lambda source, settings: load(source, settings | inline))
        defined = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(**defined))  # to load its policy again
        (folder,) = (tmp_path / "runs").iterdir()
        return folder, {key: float(value) for key, value in re.findall(r"(?m)^(\w+): (\S+)$", capsys.readouterr().out)}

    return run


def test_the_own_encoder_is_trained_and_scored(run_example):
    run, printed = run_example("own_encoder.py", SHORT)
    first, last = (
        vmpo.load_policy(run, name).agent.policy_tower.encoder.own.frequencies.weight
        for name in ("round-000000000.pt", "newest")
    )
    assert last.shape == (64, 3)
    assert (first != last).all()
    assert printed["return"] < 0


def test_the_own_loss_term_is_added_and_logged(run_example):
    run, printed = run_example("own_loss.py", SHORT)
    terms = {key: value for key, value in last_line(run).items() if key.startswith("loss/")}
    assert printed["effort"] == terms["loss/effort"] > 0
    assert terms.pop("loss/total") == pytest.approx(sum(terms.values()), abs=terms["loss/effort"] / 2)


@pytest.mark.slow
def test_taxi_never_takes_a_masked_action_and_scores_above_7(run_example, monkeypatch):
    allowed, step = [], TaxiEnv.step

    def watched(self, action):
        allowed.append(self.action_mask(self.s)[action])
        return step(self, action)

    monkeypatch.setattr(TaxiEnv, "step", watched)
    _, printed = run_example("taxi_mask.py", {})
    assert len(allowed) > 500_000
    assert all(allowed)
    assert printed["return"] > 7


def test_mlflow_gets_every_round_and_the_checkpoints(run_example, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    mlflow = pytest.importorskip("mlflow")
    run, _ = run_example("log_to_mlflow.py", SHORT)
    client, logged = mlflow.MlflowClient(), mlflow.last_active_run()
    history = client.get_metric_history(logged.info.run_id, "loss/value")
    expected = [(line["env_steps"], line["loss/value"]) for line in lines_of(run)]
    assert sorted((each.step, each.value) for each in history) == expected
    assert logged.data.params["env.id"] == "CartPole-v1"
    assert client.list_artifacts(logged.info.run_id, "checkpoints")


@pytest.mark.slow
def test_tune_finds_the_better_rate_and_a_trial_that_it_stops_is_saved(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs a network namespace")
    script = (EXAMPLES / "tune_search.py").read_text()
    # The good rate goes first, one trial at a time, so that the scheduler has a score to beat.
    grid = 'SPACE = {"learner.lr": tune.grid_search([1e-3, 1e-9])}'
    for old, new in {"STEPS = 8,": "STEPS = 1,", "SPACE = .*": grid, "mode=": "max_concurrent_trials=1, mode="}.items():
        script, count = re.subn(old, new, script)
        assert count == 1
    (tmp_path / "search.py").write_text(script)
    done = subprocess.run([*ISOLATED, sys.executable, "search.py"], cwd=tmp_path, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert b"best: {'learner.lr': 0.001}" in done.stdout, done.stderr
    good, poor = (newest(path.parent).counters for path in sorted(tmp_path.glob("runs/search/*/metrics.jsonl")))
    assert 10_000 <= poor.env_steps < 40_000 <= good.env_steps


@pytest.mark.parametrize(("page", "example"), [("own-network.md", "own_encoder.py"), ("own-loss.md", "own_loss.py")])
def test_the_class_in_the_manual_is_the_examples(page, example):
    shown = re.search(r"(?s)\nclass .*?(?=```)", (TESTS.parent / "docs" / page).read_text())
    assert shown[0] in (EXAMPLES / example).read_text()


def test_the_manual_links_every_example_and_each_is_run():
    manual = "".join(page.read_text() for page in (TESTS.parent / "docs").glob("*.md"))
    tests = "".join((TESTS / name).read_text() for name in ("test_examples.py", "robots/test_go1.py"))
    for path in EXAMPLES.glob("*.py"):
        assert f"(../examples/{path.name})" in manual
        assert f'"{path.name}"' in tests
