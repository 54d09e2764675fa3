import json

import imageio.v2 as imageio
import numpy as np
import pytest

from support import small_config, small_flags, train_small
from vmpo.cli import main
from vmpo.storage.folder import write_config
from vmpo.studies.curves import Curve, metric_curve, over_seeds
from vmpo.studies.learning_curves import mean_and_margin
from vmpo.studies.plot import by_setting


def curve(*points):
    places, values = np.array(points, float).reshape(-1, 2).T
    return Curve(places, places, values)


def test_a_curve_weighs_rounds_by_their_episodes_only_for_the_episodes_metrics():
    lines = [{"seconds": at, "episode/return": 10 * (at % 2), "episode/count": 1 + 2 * (at % 2)} for at in range(100)]
    lines = [line | {"env_steps": 0, "loss/total": line["episode/return"]} for line in lines]
    returns = metric_curve(lines, "episode/return")
    assert returns.seconds.tolist() == list(range(1, 100, 2))
    assert set(returns.values) == {7.5}
    assert set(metric_curve(lines, "loss/total").values) == {5}


def test_a_band_has_each_seed_over_its_own_span():
    seconds, returns = over_seeds([curve((0, 0), (4, 40)), curve((1, 5), (3, 9), (8, 9)), curve()], "seconds")
    assert seconds.tolist() == [0, 1, 3, 4, 8]
    assert returns.tolist() == [[0, 10, 30, 40, None], [None, 5, 9, 9, 9]]


def test_a_band_is_the_interval_of_the_mean_and_has_no_ragged_end():
    seeds = [curve((0, level), (100 + level, level)) for level in (1, 2, 3)]
    places, mean, margin = mean_and_margin(seeds, "seconds")
    assert (places.tolist(), mean.tolist()) == ([0, 101], [2, 2])
    assert margin == pytest.approx([4.303 / 3**0.5] * 2, abs=1e-3)
    places, mean, margin = mean_and_margin([seeds[0], curve((0, 3), (10, 3))], "seconds")  # one has just begun
    assert (places.tolist(), mean.tolist()) == ([0, 10, 101], [2, 2, 1])
    assert margin == pytest.approx([12.706, 12.706, np.nan], abs=2e-3, nan_ok=True)


def test_plot_puts_the_seeds_of_a_setting_together(tmp_path):
    runs = [
        train_small(tmp_path / f"{gamma}" / f"seed-{seed}", settings={"loss.gamma": gamma, "run.seed": seed})
        for gamma, seed in ((0.5, 0), (0.9, 0), (0.5, 1))
    ]
    assert by_setting(runs) == {"0.5/seed-0 and 1 more": runs[::2], "0.9/seed-0": runs[1:2]}
    (runs[2] / "config.toml").write_text("[loss]\nfrom_a_later_release = 1")
    assert list(by_setting(runs).values()) == [[run] for run in runs]


@pytest.mark.parametrize("key", ["cluster.samplers", "learner.threads", "env.group_size"])
def test_what_a_run_chose_for_its_machine_parts_no_seeds_unless_it_is_varied(key, tmp_path):
    runs = {(seed, value): tmp_path / f"{seed}-{value}" for seed in (0, 1) for value in (1, 2)}
    for (seed, value), run in runs.items():
        write_config(run, small_config(settings={"run.seed": seed, key: value}))
    assert len(by_setting([runs[0, 1], runs[1, 2]])) == 1
    assert list(by_setting(list(runs.values())).values()) == [[runs[0, value], runs[1, value]] for value in (1, 2)]


def test_plot_needs_only_the_metrics_even_of_a_live_run(tmp_path):
    (live := tmp_path / "_$live$^").mkdir()
    (live / "metrics.jsonl").write_text((train_small(tmp_path / "run") / "metrics.jsonl").read_text()[:-40])
    assert main(["plot", str(live), str(tmp_path / "run"), "--out", str(tmp_path / "curves.png")]) == 0
    assert imageio.imread(tmp_path / "curves.png").std() > 0
    assert main(["plot", str(tmp_path / "missing"), "--out", str(tmp_path / "curves.png")]) == 2


def test_plot_takes_a_comparison_and_any_logged_metric(tmp_path, monkeypatch, capsys):
    flags = small_flags("misleading_envs:Wage", {"cluster.backend": "inline", "eval.max_steps": 2})
    assert (
        main(list(map(str, ["compare", "--out", tmp_path, *flags, "--vary", "env.kwargs.wage=1,2", "--seeds", 1]))) == 0
    )
    figures, command = [], ["plot", str(tmp_path), "--out", "unused.png"]
    monkeypatch.setattr("vmpo.studies.learning_curves.save_figure", lambda figure, _: figures.append(figure))

    def drawn(*more):
        assert main([*command, *more]) == 0
        return {line.get_label().strip(): set(line.get_ydata()) for line in figures[-1].axes[0].lines}

    assert drawn() == {"env.kwargs.wage=1": {2}, "env.kwargs.wage=2": {4}}
    assert drawn("--metric", "episode/length") == {"env.kwargs.wage=1": {3}, "env.kwargs.wage=2": {3}}
    assert main([*command, "--metric", "policy/entropi"]) == 2
    assert "The nearest names are: policy/entropy" in capsys.readouterr().err
    (tmp_path / "comparison.toml").write_text(json.dumps({}))
    assert main(command) == 2
    assert "comparison.toml is damaged" in capsys.readouterr().err
