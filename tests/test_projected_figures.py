"""Each projected figure in the manual is that of the command beside it."""

import json
import re
import shlex

import pytest
import yaml

import vmpo
from support import TESTS
from vmpo.cli import _parse

ROOT = TESTS.parent
(PROJECTION,) = (json.loads(path.read_text()) for path in ROOT.glob("benchmarks/scale/projection.*.json"))
PAGES = [f"docs/{name}.md" for name in ("cloud", "clusters", "docker", "gpu", "replicas", "slurm")]


def text(path):
    return (ROOT / path).read_text().replace("\\\n", "")


def launches(source):
    """Each command that starts a run: all that precedes its preset, and the rest."""
    return re.findall(r"(?m)^(.*(?:submit\.py(?: --)?|slurm\.sbatch|vmpo train)) +(ant\b[^`\n]*)$", source)


def config_of(flags):
    arguments = _parse(["train", *shlex.split(flags)])
    return vmpo.load_config(arguments.config, arguments.overrides)


def projected(flags):
    """The minutes and dollars that the command's whole budget takes."""
    config = config_of(flags)
    assert config.learner.compile  # as the update's time assumes
    assert config.batch == vmpo.load_config("ant").batch
    assert (config.env, config.cluster.sampler_cores) == (vmpo.load_config("ant").env, 0)
    case = {
        "ms added to a step": 0,
        "settings": {"sync.mode": config.sync.mode, "cluster.samplers": config.cluster.samplers},
    }
    (row,) = (row for row in PROJECTION["rows"] if case.items() <= row.items())
    steps = config.run.total_steps
    return f"{steps / row['steps/s'] / 60:.0f} minutes", f"${row['USD for 1e9 steps'] * steps / 1e9:.2f}"


def prices(source):
    return re.findall(r"\$\d+\.\d\d", source)


def test_the_readmes_price_is_that_of_the_cloud_pages_commands():
    assert {projected(flags)[1] for _, flags in launches(text("docs/cloud.md"))} == set(prices(text("README.md")))


def test_the_cloud_pages_times_and_prices_are_those_of_its_commands():
    page = text("docs/cloud.md")
    rows = re.findall(r"(?m)^\| (?:As above|With `(.*)`) \| (.*) \| (\$.*) \|$", page)
    assert rows
    assert prices("".join(map(text, PAGES))) == [price for *_, price in rows]
    assert len(launches(page)) == 2  # ray submit, and ray job submit
    for _, flags in launches(page):
        for change, *figures in rows:
            assert projected(f"{flags} {change}") == tuple(figures)


def test_the_rayjob_trains_as_the_cloud_pages_command_does():
    (job,) = (each for each in yaml.safe_load_all(text("experiments/clusters/rayjob.yaml")) if each["kind"] == "RayJob")
    ours, theirs = (config_of(launches(each)[0][1]) for each in (job["spec"]["entrypoint"], text("docs/cloud.md")))
    assert (ours.sync, ours.env, ours.learner) == (theirs.sync, theirs.env, theirs.learner)


@pytest.mark.parametrize("path", ["docs/cloud.md", "docs/replicas.md", "docs/slurm.md", "experiments/slurm.sbatch"])
def test_a_command_for_a_gpu_compiles_as_the_updates_time_assumes(path):
    source = re.sub(r" #  +", " ", text(path))  # a command that goes on in the next line of a comment
    on_gpu = [flags for start, flags in launches(source) if "--gpus" in start or "cuda" in flags]
    assert on_gpu
    assert all(config_of(flags).learner.compile for flags in on_gpu)


def test_an_updates_time_is_the_projections_and_is_said_to_be_compiled():
    quoted = re.findall(r"([\d.]+) ms( for a compiled update)?", " ".join("".join(map(text, PAGES)).split()))
    assert set(quoted) == {(f"{PROJECTION['assumed']['update_ms']:g}", " for a compiled update")}
