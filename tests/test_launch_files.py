"""The launch script, the cluster files and the Docker files, checked without starting Ray or an engine."""

import copy
import importlib.util
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import yaml
from ray.autoscaler._private.command_runner import DockerCommandRunner
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

import vmpo
from vmpo.cli import _parse

REPOSITORY = Path(__file__).resolve().parents[1]
SUBMIT = REPOSITORY / "experiments" / "submit.py"
CLOUDS = ["aws", "gcp"]
CLUSTERS = [*CLOUDS, "own-machines"]


def read_yaml(path):
    return yaml.safe_load((REPOSITORY / path).read_text())


def cluster_file(name):
    return read_yaml(f"experiments/clusters/{name}.yaml")


def rayjob_file():
    documents = yaml.safe_load_all((REPOSITORY / "experiments/clusters/rayjob.yaml").read_text())
    return {document["kind"]: document for document in documents}


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text().replace("\\\n", ""))


def dockerfile():
    """Its instructions, one a line."""
    return (REPOSITORY / "docker" / "Dockerfile").read_text().replace("\\\n", "").splitlines()


def with_rays_defaults(cluster):
    """What `ray up` acts on."""
    return prepare_config(copy.deepcopy(cluster))


def node_types(name):
    types = cluster_file(name)["available_node_types"]
    return types["head"], types["worker"]


@pytest.fixture(scope="module")
def submit():
    spec = importlib.util.spec_from_file_location("submit", SUBMIT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", "train --cluster.address auto"),
        ("ant --run.seed 3", "train ant --run.seed 3 --cluster.address auto"),
        ("--run.dir resume", "train --run.dir resume --cluster.address auto"),
        ("train ant", "train ant --cluster.address auto"),
        ("resume s3://bucket/run", "resume s3://bucket/run --cluster.address auto"),
        ("compare ant --out seeds", "compare ant --out seeds --cluster.address auto"),
        ("ant --cluster.address head:6379", "train ant --cluster.address head:6379"),
        ("resume run --cluster.address=head:6379", "resume run --cluster.address=head:6379"),
    ],
)
def test_submit_joins_the_running_cluster_unless_given_another(submit, given, expected):
    assert submit.vmpo_arguments(given.split()) == expected.split()


def run_submit_alone(folder, *arguments):
    """Run a lone copy of the script, as `ray submit` does, with no installed package in sight."""
    (folder / "submit.py").write_text(SUBMIT.read_text())
    command = [sys.executable, "-E", "-S", "submit.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_submit_says_so_when_the_node_has_no_vmpo(tmp_path):
    result = run_submit_alone(tmp_path, "ant")
    assert result.returncode == 2
    assert "vmpo is not installed" in result.stderr
    assert "Traceback" not in result.stderr


def test_submit_does_not_blame_vmpo_for_another_missing_package(tmp_path):
    (tmp_path / "vmpo").mkdir()
    (tmp_path / "vmpo" / "cli.py").write_text("import torch")
    result = run_submit_alone(tmp_path, "ant")
    assert "No module named 'torch'" in result.stderr
    assert "vmpo is not installed" not in result.stderr


def test_submit_exits_with_the_status_of_the_run(tmp_path):
    (tmp_path / "vmpo").mkdir()
    (tmp_path / "vmpo" / "cli.py").write_text("def main(argv):\n    print(*argv)\n    return 143")
    result = run_submit_alone(tmp_path, "ant")
    assert (result.returncode, result.stdout) == (143, "train ant --cluster.address auto\n")


@pytest.mark.parametrize("name", CLUSTERS)
def test_cluster_file_passes_rays_schema_and_a_misspelt_key_does_not(name):
    cluster = with_rays_defaults(cluster_file(name))
    validate_config(cluster)
    with pytest.raises(Exception, match="setup_comands"):
        validate_config({**cluster, "setup_comands": []})


@pytest.mark.parametrize("name", CLUSTERS)
def test_cluster_file_inherits_no_command_from_ray(name):
    """Ray's own would install a nightly wheel, and put the dashboard on every interface."""
    written = cluster_file(name)
    merged = with_rays_defaults(written)

    def commands(cluster):
        return {command for key in cluster if key.endswith("_commands") for command in cluster[key]}

    assert commands(merged) == commands(written)
    assert "--dashboard-host=127.0.0.1" in merged["head_start_ray_commands"][-1]
    assert "RAY_USAGE_STATS_REPORT_URL= " in merged["head_start_ray_commands"][-1]
    assert merged["auth_mode"] == "token"


@pytest.mark.parametrize("name", CLUSTERS)
def test_every_node_installs_the_checkout_and_rays_cluster_parts_at_the_pinned_versions(name):
    cluster = with_rays_defaults(cluster_file(name))
    mounts = cluster["file_mounts"]
    assert set(mounts.values()) == {"README.md", "constraints.txt", "pyproject.toml", "vmpo"}
    assert all(remote == f"~/vmpo-source/{local}" for remote, local in mounts.items())
    install = re.compile(r"cd ~/vmpo-source && \S+/pip install -c constraints.txt '\.\[cluster\b")
    for role in ("head", "worker"):
        assert any(install.match(command) for command in cluster[f"{role}_setup_commands"])


def test_own_machines_use_the_autoscaler_that_starts_their_workers():
    assert "RAY_enable_autoscaler_v2=0 ray start" in cluster_file("own-machines")["head_start_ray_commands"][-1]


@pytest.mark.parametrize("name", CLOUDS)
def test_cloud_has_a_gpu_head_and_workers_that_scale_from_none(name):
    cluster = cluster_file(name)
    head, worker = node_types(name)
    assert head["resources"]["GPU"] == 1
    assert "GPU" not in worker["resources"]
    assert worker["min_workers"] == 0
    assert worker["max_workers"] == cluster["max_workers"]
    asked = set(re.findall(r"--cluster.samplers (\d+)", "".join(blocks("cloud.md", "sh"))))
    assert asked == {str(worker["max_workers"] * worker["resources"]["CPU"])}
    assert cluster["provider"]["cache_stopped_nodes"] is False


def test_only_the_workers_are_spot_machines():
    head, worker = (node["node_config"] for node in node_types("aws"))
    assert worker["InstanceMarketOptions"]["MarketType"] == "spot"
    assert "InstanceMarketOptions" not in head
    head, worker = (node["node_config"] for node in node_types("gcp"))
    assert worker["scheduling"]["provisioningModel"] == "SPOT"
    assert "provisioningModel" not in head["scheduling"]


def test_no_node_falls_back_to_a_firewall_with_ssh_open_to_all():
    for node in node_types("aws"):
        assert node["node_config"]["SecurityGroupIds"]
    for node in node_types("gcp"):
        assert node["node_config"]["networkInterfaces"][0]["subnetwork"].endswith("/vmpo")


def test_rayjob_runs_the_images_ray_with_a_token_and_keeps_its_results():
    job = rayjob_file()["RayJob"]["spec"]
    cluster = job["rayClusterSpec"]
    assert f"ray=={cluster['rayVersion']}" in (REPOSITORY / "constraints.txt").read_text().splitlines()
    assert cluster["authOptions"]["mode"] == "token"
    assert job["shutdownAfterJobFinishes"]
    assert "--run.mirror" in shlex.split(job["entrypoint"])


def test_rayjob_asks_for_no_more_samplers_than_its_workers_hold():
    job = rayjob_file()["RayJob"]["spec"]
    words = shlex.split(job["entrypoint"])
    (group,) = job["rayClusterSpec"]["workerGroupSpecs"]
    cpus = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert int(words[words.index("--cluster.samplers") + 1]) <= group["maxReplicas"] * cpus


def test_rayjob_states_its_autoscaler_and_keeps_to_what_kuberay_demands_of_it():
    cluster = rayjob_file()["RayJob"]["spec"]["rayClusterSpec"]
    assert cluster["enableInTreeAutoscaling"]
    assert cluster["autoscalerOptions"]["version"] == "v2"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert group["template"]["spec"].get("restartPolicy", "Never") == "Never"


def test_the_documented_bucket_permission_goes_to_the_account_that_the_head_runs_as():
    file, commands = rayjob_file(), "".join(blocks("cloud.md", "sh"))
    account = file["RayJob"]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["serviceAccountName"]
    assert account == file["ServiceAccount"]["metadata"]["name"]
    assert re.search(rf"buckets add-iam-policy-binding .*roles/storage.objectUser .*/sa/{account}\n", commands)
    assert re.search(r"buckets create .*--uniform-bucket-level-access", commands)


def test_every_launch_that_pays_for_a_gpu_demands_it_and_compiles(submit):
    with_gpu = [*blocks("cloud.md", "sh"), *(each for each in blocks("docker.md", "sh") if "cuda" in each)]
    lines = "".join([*with_gpu, rayjob_file()["RayJob"]["spec"]["entrypoint"]])
    launches = re.findall(r"(?:submit\.py(?: --)?|vmpo train) (?!job/)(.*)", lines)
    assert len(launches) >= 5  # ray submit, ray job submit, docker run, compose and the RayJob
    for launch in launches:
        arguments = _parse(submit.vmpo_arguments(shlex.split(launch, comments=True)))
        learner = vmpo.load_config(arguments.config, arguments.overrides).learner
        assert (learner.device, learner.compile) == ("cuda", True), launch


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_head_gets_what_compiling_needs(name):
    commands = with_rays_defaults(cluster_file(name))["head_setup_commands"]
    assert {"g++", "python3-dev"} <= {word for command in commands if "apt-get" in command for word in command.split()}


@pytest.mark.parametrize("has_headers", [False, True])
def test_the_image_gets_what_compiling_needs_whatever_its_base(has_headers, tmp_path):
    (step,) = (line.removeprefix("RUN ") for line in dockerfile() if line.startswith("RUN apt-get"))
    if has_headers:
        (tmp_path / "Python.h").touch()
    for program, says in {"apt-get": '"$@"', "python": tmp_path, "rm": ""}.items():  # all that is on the PATH
        (tmp_path / program).write_text(f"#!/bin/sh\necho {says}")
        (tmp_path / program).chmod(0o755)
    installed = subprocess.check_output(["/bin/sh", "-c", step], env={"PATH": str(tmp_path)}, text=True).split()
    assert "g++" in installed
    assert ("python3-dev" in installed) != has_headers


@pytest.mark.parametrize("build", ["cpu", "cuda"])
@pytest.mark.parametrize("given", [False, True])
def test_the_image_takes_either_build_of_torch_from_the_index_that_it_is_given(build, given, tmp_path):
    (step,) = (line.removeprefix("RUN ") for line in dockerfile() if line.startswith("RUN case"))
    (tmp_path / "pip").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "pip").chmod(0o755)
    declared = re.findall(r"(?m)^ARG TORCH_(\w+)_INDEX", "\n".join(dockerfile()))
    indexes = {f"TORCH_{name}_INDEX": f"/wheels/{name.lower()}" * given for name in declared}
    variables = {"PATH": str(tmp_path), "TORCH": build} | indexes
    words = subprocess.check_output(["/bin/sh", "-c", step], env=variables, text=True)
    assert words.endswith(f"constraints.txt {f'--no-deps --index-url /wheels/{build} ' * given}torch\n")


@pytest.mark.parametrize(("base", "rest"), [({}, []), ({"LD_LIBRARY_PATH": "/opt/lib"}, ["/opt/lib"])])
def test_the_image_searches_where_gke_mounts_the_driver(base, rest):
    (setting,) = (line.removeprefix("ENV ") for line in dockerfile() if line.startswith("ENV LD_LIBRARY_PATH="))
    path = subprocess.check_output(["/bin/sh", "-c", f'{setting}; printf %s "$LD_LIBRARY_PATH"'], env=base, text=True)
    assert path.split(":") == ["/usr/local/nvidia/lib64", *rest]  # an empty entry would mean the working folder


def docker_run(settings, as_head):
    """The command with which Ray starts a node's container, on a host that answers everything with `[]`."""
    with patch("ray.autoscaler._private.command_runner.SSHCommandRunner") as host:
        host.return_value.configure_mock(cluster_name="vmpo", run=Mock(return_value=b"[]"))
        runner = DockerCommandRunner(settings)
    runner.run_init(as_head=as_head, file_mounts={}, sync_run_yet=True)
    (command,) = (call.args[0] for call in host().run.call_args_list if call.args[0].startswith("docker run"))
    return command


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_documented_docker_keys_start_each_node_in_its_image(name):
    (keys,) = map(yaml.safe_load, blocks("docker.md", "yaml"))
    cluster = with_rays_defaults(cluster_file(name) | keys)
    validate_config(cluster)
    assert not any(cluster[key] for key in ("file_mounts", "head_setup_commands", "worker_setup_commands"))

    head = docker_run(cluster["docker"], as_head=True)
    assert "vmpo:cuda" in head
    assert "--gpus all" in head
    workers = [cluster["docker"]]  # as the first autoscaler reads it
    if name in CLOUDS:
        workers.append(AutoscalingConfig(cluster, skip_content_hash=True).get_docker_config("worker"))
    for worker in (docker_run(settings, as_head=False) for settings in workers):
        assert "vmpo:cpu" in worker
        assert "--gpus" not in worker


def test_every_package_that_a_node_or_an_image_asks_for_is_pinned():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    needs = [*project["dependencies"], *(need for extra in project["optional-dependencies"].values() for need in extra)]
    names = {re.match(r"[\w-]+", need)[0] for need in needs} - {"vmpo"} | {"boto3", "google-api-python-client"}
    assert names <= set(re.findall(r"(?m)^(\S+)==", (REPOSITORY / "constraints.txt").read_text()))


def test_the_build_context_is_exactly_what_the_dockerfile_copies():
    lines = (REPOSITORY / "docker" / "Dockerfile").read_text().splitlines()
    copied = {source for line in lines if line.startswith("COPY ") for source in line.split()[1:-1]}
    patterns = (REPOSITORY / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((REPOSITORY / source).exists() for source in copied)


def test_compose_publishes_no_port_and_has_no_default_token():
    for service in read_yaml("docker/compose.yaml")["services"].values():
        assert "ports" not in service
        assert service["environment"]["RAY_AUTH_TOKEN"].startswith("${RAY_AUTH_TOKEN:?")
