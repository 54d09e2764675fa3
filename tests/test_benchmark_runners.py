"""Saving a result, running a study and `make bench`, each in a small repository of its own."""

import json
import subprocess
import sys

import pytest

import vmpo
from benchmarks import bench, results, study
from support import SMALL

SCRIPT = "benchmarks/topic/script.py"


class Checkout:
    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        monkeypatch.setattr(results, "ROOT", root)
        self.git("init")
        for path in (SCRIPT, "vmpo/loss.py", "vmpo/presets/ant.toml", "tests/helpers/toy_envs.py", "docs/page.md"):
            self.edit(path)
        self.commit()

    def git(self, *arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=self.root, text=True).strip()

    def edit(self, path):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / path).open("a") as file:
            file.write("# a change\n")

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def launch(self, *arguments, machine="Chip 1"):
        """Set what a new process would find as it starts the script."""
        self.monkeypatch.setattr(sys, "argv", [str(self.root / SCRIPT), *arguments])
        self.monkeypatch.setattr(results, "CHECKOUT", results.read_checkout())
        self.monkeypatch.setattr(results, "processor", lambda: machine)

    def saved(self, name, machine="chip-1"):
        return json.loads((self.root / SCRIPT).with_name(f"{name}.{machine}.json").read_text())

    def study(self, *arguments, interrupt_after=None, **options):
        """Run a study of two arms on two seeds. Returns the trials that it made."""
        trials = []

        def trial(settings, seed):
            if len(trials) == interrupt_after:
                raise KeyboardInterrupt
            trials.append((settings["learner.lr"], seed))
            return {"return": settings["learner.lr"] * seed}

        self.launch(*arguments, **options)
        arms = {"slow": {"learner.lr": 1, "policy.hidden": (8, 8)}, "fast": {"learner.lr": 10}}
        study.main("", study.Study("rates", arms, [1, 2], trial))
        return trials


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    return Checkout(tmp_path.resolve(), monkeypatch)


def test_a_result_goes_beside_its_script_under_its_machines_name(checkout):
    checkout.launch("--quick")
    results.save("speed", [{"ms": 1}])
    results.save("speed", [{"ms": 2}], gpu="NVIDIA H100")
    saved = checkout.saved("speed", "nvidia-h100")
    assert (saved["script"], saved["command"]) == (SCRIPT, "python -m benchmarks.topic.script --quick")
    assert saved["hardware"].startswith("NVIDIA H100, Chip 1, ")
    assert saved["versions"]["vmpo"] == vmpo.__version__
    assert results.load("speed") == [{"ms": 1}]


@pytest.mark.parametrize(
    ("edited", "is_code"),
    [
        ("vmpo/loss.py", True),
        ("vmpo/new.py", True),
        (SCRIPT, True),
        ("docs/page.md", False),
        ("benchmarks/a.json", False),
    ],
)
def test_a_result_names_the_commit_that_it_began_on_and_whether_the_code_differed(checkout, edited, is_code):
    began_on = checkout.git("rev-parse", "HEAD")
    checkout.edit(edited)
    checkout.launch()
    checkout.commit()
    results.save("speed", [])
    assert checkout.saved("speed")["commit"] == began_on
    assert checkout.saved("speed")["uncommitted changes"] == is_code


def test_a_copy_without_a_repository_claims_only_the_commit_that_it_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "ROOT", tmp_path)
    monkeypatch.delenv("VMPO_COMMIT", raising=False)
    assert results.read_checkout() == {"commit": None, "uncommitted changes": None}
    monkeypatch.setenv("VMPO_COMMIT", "abc")
    assert results.read_checkout() == {"commit": "abc", "uncommitted changes": None}


def test_an_interrupted_study_goes_on_after_a_commit_of_results_and_docs_and_on_another_machine(checkout, capsys):
    with pytest.raises(KeyboardInterrupt):
        checkout.study(interrupt_after=3)
    checkout.edit("docs/page.md")
    checkout.commit()
    assert checkout.study(machine="Chip 2") == [(10, 2)]
    assert "| fast | 15 ± 63.5 (10, 20) |" in capsys.readouterr().out
    assert [len(checkout.saved("rates", machine)["rows"]) for machine in ("chip-1", "chip-2")] == [3, 1]
    assert checkout.study() == []


@pytest.mark.parametrize("edited", ["vmpo/loss.py", "vmpo/presets/ant.toml", "tests/helpers/toy_envs.py", SCRIPT])
def test_a_study_measures_again_after_a_change_of_code_and_keeps_no_old_row(checkout, edited):
    checkout.study()
    checkout.edit(edited)
    assert checkout.study("--seeds", "2") == [(1, 2), (10, 2)]
    assert len(checkout.saved("rates")["rows"]) == 2
    checkout.commit()  # of the very code that was measured
    assert checkout.study() == [(1, 1), (10, 1)]


def test_a_study_measures_again_with_other_versions(checkout, monkeypatch):
    checkout.study()
    monkeypatch.setattr(results, "versions", lambda: {"torch": "99"})
    assert len(checkout.study()) == 4


def test_a_study_measures_again_with_other_settings_and_shows_only_their_rows(checkout, capsys):
    checkout.study()
    assert checkout.study("--arms", "fast", "--seeds", "2", "--learner.lr", "7") == [(7, 2)]
    assert capsys.readouterr().out.endswith("| fast | 14 |\n")
    assert checkout.study() == []


def test_a_training_trial_measures_a_run_with_its_arms_settings_and_seed():
    def measure(run):
        return {"seed": vmpo.load_policy(run).config.run.seed} | study.late_means(run, ["round", "never logged"])

    figures = study.training(measure)(SMALL | {"env.id": "Pendulum-v1", "run.total_steps": 250}, 7)
    assert 250 <= figures.pop("env steps") <= 4 * 64
    assert figures == {"seed": 7, "round": 3.5}  # the mean of the last two of its four rounds


@pytest.fixture
def make_bench(checkout, monkeypatch, capsys):
    def make_bench(value, *arguments, **options):
        """Each part gives one figure, and a value of 0 makes `peak_memory` fail. Returns the status and the output."""
        monkeypatch.setattr(bench, "measure", lambda part, _: {part: 100 / value if "memory" in part else value})
        checkout.launch(*arguments, **options)
        return bench.main(), capsys.readouterr().out

    return make_bench


def test_bench_shows_its_figures_beside_this_machines_or_else_anothers_with_a_label(make_bench, checkout):
    assert "Nothing is recorded yet" in make_bench(10, "--record")[1]
    shown = make_bench(20, "--record", machine="Chip 2")[1]
    assert "| physics | 20 | 10 | +100% |" in shown
    assert "ANOTHER kind of machine (Chip 1" in shown
    shown = make_bench(15, machine="Chip 2")[1]
    assert "| physics | 15 | 20 | -25% |" in shown
    assert "this kind of machine (Chip 2" in shown
    assert checkout.saved("bench", "chip-2")["rows"][0] == {"figure": "physics", "value": 20}


def test_bench_records_only_a_whole_run_without_a_failure(make_bench):
    status, shown = make_bench(0, "--record")
    assert status == 1
    assert "| driver | 0 |" in shown
    for shorter in (["--budget", "0.1"], ["--only", "physics"]):
        with pytest.raises(SystemExit):
            make_bench(10, "--record", *shorter)
    assert not results.from_all_machines("bench")
