"""Each of Ray's private parts still does what internals.py takes it for. No Ray starts, and nothing connects."""

import inspect
import os
import re
import signal
import tomllib
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import pytest
import ray
from ray._private import node, ray_constants, services, utils, worker
from ray._private.runtime_env import packaging, uv_runtime_env_hook

from support import TESTS
from vmpo.runtime.on_ray import internals


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was tried"))


def test_ray_is_held_to_the_minor_version_that_is_tested_here():
    needs = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    major, minor = map(int, ray.__version__.split(".")[:2])
    assert f"ray>={major}.{minor},<{major}.{minor + 1}" in needs


def test_only_the_api_server_probes_the_clouds_and_it_is_not_started(monkeypatch, tmp_path):
    root, probes = Path(ray.__file__).parent, rb"get_cluster_config_to_report\(|get_cloud_from_metadata_requests\("
    sources = [path for folder in ("_common", "_private", "dashboard") for path in (root / folder).rglob("*.py")]
    callers = {path.name: path for path in sources if re.search(probes, path.read_bytes())}
    assert set(callers) == {"usage_lib.py", "usage_stats_head.py"}
    assert "(dashboard_utils.DashboardHeadModule)" in callers["usage_stats_head.py"].read_text()

    monkeypatch.setattr(services, "start_api_server", server := Mock(return_value=(None, None)))
    head = Mock(all_processes={}, get_log_file_names=lambda *_, **__: (None, None))
    head.start_api_server = lambda **options: node.Node.start_api_server(head, **options)
    monkeypatch.setattr(ray, "init", lambda *_, **__: node.Node.start_head_processes(head))
    head._gcs_address = head._gcs_client = None
    internals.init_on_loopback(tmp_path)
    assert head.start_gcs_server.called
    assert not server.called
    ray.init()
    assert server.called  # the control


def test_loopback_is_not_swapped_for_the_machines_address(monkeypatch):
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "the machine's")
    with internals.no_address_lookup():
        assert services.resolve_ip_for_localhost("127.0.0.1") == "127.0.0.1"
        assert os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert services.resolve_ip_for_localhost("127.0.0.1") == "the machine's"


def test_init_still_takes_the_nodes_address_and_folder_and_gets_only_the_usable_cores(monkeypatch, tmp_path):
    source = inspect.getsource(ray.init)
    monkeypatch.setattr(ray, "init", init := Mock())
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {5})
    internals.init_on_loopback(tmp_path)
    options = dict(init.call_args.kwargs)
    assert options.pop("object_store_memory") > 0
    assert options.pop("num_cpus") == 1
    assert list(options.values()) == ["127.0.0.1", str(tmp_path)]
    assert all(f'kwargs.pop("{name}"' in source for name in options)


@pytest.mark.parametrize(
    ("shared_mib", "least_mib", "most_mib", "in_memory"),
    [(2048, 1800, 2048, True), (16_384, 2400, 2500, True), (64, 2400, 2500, False)],  # the last is below Ray's least
)
def test_the_object_store_fits_shared_memory(shared_mib, least_mib, most_mib, in_memory, monkeypatch, tmp_path):
    monkeypatch.setattr(ray, "init", init := Mock())
    monkeypatch.setattr(ray._common.utils, "get_system_memory", lambda: 16 * 2**30)
    monkeypatch.setattr(utils, "estimate_available_memory", lambda: 8 * 2**30)
    monkeypatch.setattr(utils, "get_shared_memory_bytes", lambda: shared_mib * 2**20)
    internals.init_on_loopback(tmp_path)
    size = utils.resolve_object_store_memory(8 * 2**30, init.call_args.kwargs.get("object_store_memory"))
    folder, _, size = services.determine_plasma_store_config(size, str(tmp_path))
    assert (folder == "/dev/shm") == in_memory
    assert least_mib <= size / 2**20 <= most_mib


def test_init_leaves_sigterm_to_the_caller(monkeypatch):
    assert "ray._private.utils.set_sigterm_handler(" in inspect.getsource(ray.init)
    monkeypatch.setattr(ray, "init", lambda _: ray._private.utils.set_sigterm_handler(print))
    before = signal.getsignal(signal.SIGTERM)
    internals.init("auto")
    assert signal.signal(signal.SIGTERM, before) is before


def test_under_uv_the_working_folder_is_not_uploaded(monkeypatch):
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run"])
    monkeypatch.setattr(uv_runtime_env_hook, "hook", lambda _: {"working_dir": "."})
    seen = []
    monkeypatch.setattr(ray, "init", lambda _: seen.append(worker._maybe_modify_runtime_env({}, False)))
    internals.init("auto")
    ray.init("auto")
    assert seen == [{}, {"working_dir": "."}]


def test_ray_packs_what_git_ignores_in_our_modules_alone(monkeypatch, tmp_path):
    def upload(*modules):
        worker.upload_py_modules_if_needed({"py_modules": list(modules)}, include_gitignore=True, scratch_dir=tmp_path)
        return {name for call in store.call_args_list[-len(modules) :] for name in unzipped(call.args[1])}

    def unzipped(data):
        return [name for name in ZipFile(BytesIO(data)).namelist() if "ignore" not in name]

    monkeypatch.setattr(packaging, "_pin_runtime_env_uri", Mock())
    monkeypatch.setattr(packaging, "_internal_kv_exists", Mock(return_value=False))
    monkeypatch.setattr(packaging, "_internal_kv_put", store := Mock())
    for module in (ours := tmp_path / "ours", other := tmp_path / "other"):
        (module / "bulk").mkdir(parents=True)
        for name, text in {
            ".gitignore": "*.xml",
            ".rayignore": "*.mp4",
            "a.xml": "",
            "a.mp4": "",
            "bulk/a": "",
        }.items():
            (module / name).write_text(text)
    with internals.packing_despite_gitignore([ours], lambda module, path: path == module / "bulk"):
        assert upload(ours, other) == {"ours/a.xml", "other/bulk/a"}
        assert {path.name for path in internals.packed_files(ours)} == {".gitignore", ".rayignore", "a.xml"}
    assert upload(ours) == {"ours/bulk/a"}  # the control


def test_the_upload_limit_is_the_one_that_ray_enforces(monkeypatch):
    monkeypatch.setattr(packaging, "GCS_STORAGE_MAX_SIZE", 10)
    monkeypatch.setattr(packaging, "_internal_kv_put", Mock())
    packaging.upload_package_to_gcs("gcs://a.zip", bytes(internals.upload_limit() - 1))
    with pytest.raises(ValueError, match="exceeds the maximum"):
        packaging.upload_package_to_gcs("gcs://a.zip", bytes(internals.upload_limit()))


def test_shutdown_kills_what_ray_would_only_terminate(monkeypatch):
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    with services.ConsolePopen(["sleep", "60"]) as process:
        monkeypatch.setattr(ray, "shutdown", lambda: process.terminate())
        internals.shutdown_by_killing()
    assert process.returncode == -9
