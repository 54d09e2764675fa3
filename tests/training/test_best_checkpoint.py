"""best.pt is the best by one measure, on today's env, and the newest weights are always scored."""

import json
from dataclasses import replace

import pytest

from scripted_host import ScriptedHost
from support import assert_one_curve, last_line, lines_of, newest, train_small
from vmpo.data.records import Score
from vmpo.errors import EnvError, SaveError, Stopped
from vmpo.roles.evaluator import Evaluator
from vmpo.storage.checkpoints import Checkpoint
from vmpo.training.launch import resume


def best(run):
    return Checkpoint.read(run / "checkpoints" / "best.pt")


@pytest.fixture
def scoring(monkeypatch):
    """Score weights by a function of their round."""
    return lambda rule: monkeypatch.setattr(
        Evaluator, "evaluate", lambda _, weights: Score((float(rule(weights.version)),), (1,), 0, 0)
    )


@pytest.mark.parametrize("sign", [1, -1], ids=["improving", "worsening"])
def test_the_best_by_training_return_is_evaluated_before_it_gives_way(sign, scoring, tmp_path):
    scoring(lambda number: sign * number)
    early = best(train_small(tmp_path, "toy_envs:Marksman", {"eval.every_steps": 0})).counters.round
    replace(best(tmp_path), merit=(False, 1e9)).write(tmp_path / "checkpoints" / "best.pt")
    resume(tmp_path, {"run.total_steps": 600, "eval.every_steps": 200})
    winner = early if sign < 0 else last_line(tmp_path)["round"]
    assert (best(tmp_path).counters.round, best(tmp_path).merit) == (winner, (True, sign * winner))
    assert not list(tmp_path.glob("checkpoints/former*"))


@pytest.mark.parametrize("every", [0, 100])
def test_after_the_env_changes_its_old_scores_count_for_nothing_and_the_old_best_is_kept(every, tmp_path):
    old = best(train_small(tmp_path, "toy_envs:Quiz", {"eval.every_steps": every}, offset=100.0, questions=2))
    resume(tmp_path, {"run.total_steps": 600, "env.kwargs.offset": 0.0})
    assert best(tmp_path).merit[1] <= 1
    assert best(tmp_path).config.env.kwargs["offset"] == 0
    (kept,) = tmp_path.glob("checkpoints/former-best-*.pt")
    assert Checkpoint.read(kept).merit == old.merit


def test_the_old_best_wins_again_if_it_is_better_on_the_new_env(scoring, tmp_path):
    scoring(lambda number: -number)
    old = best(train_small(tmp_path, "toy_envs:Marksman", {"eval.every_steps": 100}))
    resume(tmp_path, {"run.total_steps": 600, "env.kwargs.stake": 2})
    assert best(tmp_path).counters == old.counters
    assert best(tmp_path).config.env.kwargs == {"stake": 2}


def test_a_change_of_env_that_fails_or_is_taken_back_leaves_the_best_as_it_was(tmp_path):
    old = best(train_small(tmp_path, "toy_envs:Counter", {"eval.every_steps": 100}, length=4, fault=""))
    with pytest.raises(EnvError):
        resume(tmp_path, {"run.total_steps": 400, "env.kwargs.fault": "raise"})
    assert best(tmp_path).merit == old.merit
    resume(tmp_path, {"env.kwargs.fault": "none", "eval.every_steps": 0})
    assert best(tmp_path).merit != old.merit
    resume(tmp_path, {"run.total_steps": 500, "env.kwargs.fault": ""})
    assert (best(tmp_path).counters, best(tmp_path).merit) == (old.counters, old.merit)


def test_a_resume_makes_up_for_a_last_evaluation_that_was_cut_short(scoring, tmp_path):
    def interrupted(number):
        raise Stopped(2, "stopped at once")

    scoring(interrupted)
    with pytest.raises(Stopped):
        train_small(tmp_path / "run", settings={"eval.every_steps": 300, "run.mirror": tmp_path / "mirror"})
    *earlier, last = lines_of(tmp_path / "run")  # the first release could leave an earlier score on the last line
    last |= dict.fromkeys(("eval/return", "eval/return_std", "eval/length", "eval/env_steps", "eval/seconds"), 1)
    (tmp_path / "run" / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in (*earlier, last)))
    scoring(lambda number: 1000 + number)
    run = resume(tmp_path / "run")
    assert last_line(run)["eval/return"] == 1000 + newest(run).counters.round == best(tmp_path / "mirror").merit[1]
    assert lines_of(tmp_path / "mirror") == lines_of(run)
    assert_one_curve(run)


def test_a_final_score_is_not_logged_until_the_best_checkpoint_has_it(tmp_path, monkeypatch):
    def full(checkpoint, path, write=Checkpoint.write):
        if checkpoint.merit and checkpoint.merit[0]:
            raise SaveError("the disk is full")
        write(checkpoint, path)

    with monkeypatch.context() as patch, pytest.raises(SaveError):
        patch.setattr(Checkpoint, "write", full)
        ScriptedHost().train(tmp_path, {"eval.every_steps": 768, "cluster.backend": "ray"})
    assert "eval/return" not in last_line(tmp_path)


@pytest.mark.parametrize("lines", [-2, 2], ids=["behind the checkpoint", "ahead of it"])
def test_a_finished_run_whose_log_does_not_end_at_its_checkpoint_is_scored_once(lines, scoring, tmp_path):
    scored, log = [], tmp_path / "metrics.jsonl"
    kept = lines_of(train_small(tmp_path, settings={"eval.every_steps": 0}))
    later = [kept[-1] | {"round": len(kept) + more, "env_steps": 1000 * more} for more in range(1, lines + 1)]
    log.write_text("".join(json.dumps(line) + "\n" for line in [*kept, *later][: len(kept) + lines]))
    scoring(lambda number: scored.append(number) or number)
    resume(tmp_path, {"eval.every_steps": 100})
    assert scored.count(len(kept)) == 1
    assert len(lines_of(tmp_path)) == len(kept) + min(lines, 0)


def test_a_former_best_from_another_env_does_not_keep_a_finished_run_busy(tmp_path):
    train_small(tmp_path, "toy_envs:Quiz", {"eval.every_steps": 100}, offset=100.0, questions=2)
    history = (resume(tmp_path, {"run.total_steps": 600, "env.kwargs.offset": 0.0}) / "run.json").read_text()
    assert (resume(tmp_path) / "run.json").read_text() == history
