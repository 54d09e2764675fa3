"""The logs only grow, and still read as one curve."""

import json
import shutil
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import vmpo
from support import EVERY_ROUND, TESTS, assert_one_curve, lines_of, saved_rounds, small_config, train_small
from vmpo.storage.metrics import MetricsLog, read_rounds

SCORED = EVERY_ROUND | {"eval.every_steps": 100, "eval.episodes": 1}


def logs_of(run):
    return {path.name: path.read_bytes() for pattern in ("*.jsonl", "events.*") for path in run.glob(pattern)}


def test_going_back_to_an_earlier_checkpoint_changes_no_byte_of_the_logs(tmp_path):
    run = train_small(tmp_path, settings=SCORED)
    for path in saved_rounds(run)[1:]:
        path.write_bytes(b"damaged")
    before = logs_of(run)
    vmpo.resume(run, {"run.total_steps": 500}, quiet=True)
    assert all(logs_of(run)[name].startswith(data) for name, data in before.items())
    assert_one_curve(run)

    shown = []  # as by TensorBoard's default reader, for which a repeated step cancels all from there on
    for event in EventAccumulator(str(run), purge_orphaned_data=False).Reload().Tensors("loss/value"):
        shown = [*(step for step in shown if step < event.step), event.step]
    assert shown == [line["env_steps"] for line in lines_of(run)]


def test_a_score_is_read_with_the_round_whose_weights_earned_it(tmp_path):
    scored = [line for line in lines_of(train_small(tmp_path, settings=SCORED)) if "eval/return" in line]
    assert len(scored) == 3
    assert all(line["eval/env_steps"] == line["env_steps"] for line in scored)


def test_a_resume_after_a_clean_stop_adds_only_rounds(tmp_path):
    run = vmpo.resume(train_small(tmp_path), {"run.total_steps": 500}, quiet=True)
    assert list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines())) == lines_of(run)


actions = st.tuples(st.sampled_from(["train", "train", "evaluate", "rewind", "half a line"]), st.integers(0, 3))


@given(st.lists(actions, max_size=25))
def test_any_history_reads_as_the_curve_that_is_left(tmp_path_factory, history):
    log, curve = MetricsLog(run := tmp_path_factory.mktemp("run"), small_config(), start=1), []
    for moment, (action, back) in enumerate(history):
        earlier = max(len(curve) - back, 0)
        if action == "train":
            curve.append({"round": len(curve) + 1, "env_steps": len(curve) + 1, "episode/count": moment})
            log.add(curve[-1])
        elif action == "evaluate" and earlier:
            log.add(score := {"round": earlier, "env_steps": earlier, "eval/return": moment})
            curve[earlier - 1] = curve[earlier - 1] | score
        elif action == "rewind":
            log.rewind(earlier)
            del curve[earlier:]
        elif action == "half a line":
            with (run / "metrics.jsonl").open("a") as file:
                file.write('{"round": 9')
    assert read_rounds(run) == curve


@pytest.mark.parametrize("change", [b"", b"x" * 9], ids=["shorter", "as long"])
def test_a_mirror_whose_last_line_is_not_the_folders_is_repaired(change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mirror = shutil.copytree(TESTS / "fixtures" / "881c5fb" / "lanes-mirror", tmp_path / "lanes-mirror")
    run = vmpo.resume(mirror.as_uri(), {"run.dir": "run", "run.mirror": ""}, quiet=True)
    (mirror / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-29] + change + b"}\n" * 10)
    vmpo.resume(run, {"run.total_steps": 500}, quiet=True)
    assert logs_of(mirror) == logs_of(run)
    assert json.loads((mirror / "run.json").read_text())["format"] == 2


def test_tensorboard_has_the_config_as_hparams_and_as_text_without_its_secrets(tmp_path):
    run = train_small(tmp_path, "misleading_envs:Client", {"loss.gamma": 0.5}, api_key="right-4f9c1")
    events = EventAccumulator(str(run)).Reload()
    (content,) = events.PluginTagToContent("hparams").values()
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["loss.gamma"].number_value == 0.5
    assert hparams["env.kwargs"].string_value == '{"api_key": "***"}'
    (text,) = events.Tensors("config")[0].tensor_proto.string_val
    assert tomllib.loads(text.decode()) == tomllib.loads((run / "config.toml").read_text())
