import re
from unittest.mock import Mock

import pytest
import torch

import vmpo
from support import as_batch, both_presets, learner_for, pendulum, sampler_for, small_config, train_on
from vmpo.errors import InputError
from vmpo.learning import device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@both_presets
def test_bfloat16_rounds_the_values_and_never_the_policy(preset, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    config, unrolls = pendulum(preset)
    exact, rounded = learner_for(config), learner_for(pendulum(preset, {"learner.precision": "bfloat16"})[0])
    inputs = as_batch(unrolls).inputs
    (policy, value), (same_policy, near_value) = (each.update.agent(inputs) for each in (exact, rounded))
    assert all(map(torch.equal, policy, same_policy))
    assert 1e-5 < (value - near_value).abs().max() < 0.03 * value.abs().max()
    for _ in range(10):
        losses = [train_on(each, unrolls).metrics["loss/value"] for each in (exact, rounded)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert {tensor.dtype for tensor in rounded.state().values()} == {tensor.dtype for tensor in exact.state().values()}


@pytest.mark.parametrize(("hardware", "shared", "named"), [(False, False, "instructions"), (True, True, "shared")])
def test_bfloat16_steps_aside_with_the_reason(hardware, shared, named, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: hardware)
    config, unrolls = pendulum(settings={"policy.shared": shared})
    asked = pendulum(settings={"policy.shared": shared, "learner.precision": "bfloat16"})[0]
    assert train_on(learner_for(asked), unrolls).metrics == train_on(learner_for(config), unrolls).metrics
    assert named in learner_for(asked).device_name


@pytest.mark.parametrize(("threads", "expected"), [(3, 3), (16, 4)])
def test_the_learner_has_no_more_threads_than_cores(threads, expected, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3})
    assert device.learner_threads(small_config(settings={"learner.threads": threads})) == expected


def no_kernels(*_, **__):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nA long hint")


@pytest.mark.parametrize(
    ("wanted", "built", "visible", "why"),
    [
        ("cpu", True, "0", "learner.device is cpu"),
        ("auto", False, "0", "built without CUDA"),
        ("auto", True, "", "CUDA_VISIBLE_DEVICES is empty"),
        ("auto", True, "0", "no kernel image is available for execution on the device)"),
    ],
)
def test_a_node_with_a_gpu_says_why_the_learner_is_not_on_it(wanted, built, visible, why, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernels)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert device.choose_device(wanted) == (torch.device("cpu"), "cpu")
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: built and bool(visible))
    chosen, name = device.choose_device(wanted)
    assert chosen.type == "cpu"
    assert why in name
    if wanted == "auto":
        with pytest.raises(InputError, match=why.rstrip(")")):
            device.choose_device("cuda")


def test_a_driver_that_is_too_old_is_named_with_the_cuda_that_it_supports(monkeypatch, tmp_path):
    said = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(device, "_DEVICES", tmp_path)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(said)))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    message = r"driver is too old: it supports CUDA 12\.4, .* built for CUDA 13\.0\..* built for CUDA 12"
    assert re.search(message, device.choose_device("auto")[1])
    with pytest.raises(InputError, match=message):
        device.expects_gpu("cuda")


def test_a_run_starts_by_naming_the_device_and_what_is_not_compiled(monkeypatch, tmp_path, capsys, caplog):
    monkeypatch.setattr(device, "_DEVICES", tmp_path)
    (tmp_path / "nvidia0").touch()
    vmpo.train(small_config(settings={"run.dir": tmp_path / "run", "learner.compile": True, "policy.core": "gru"}))
    assert "learner on cpu (not this node's GPU: learner.device is cpu)" in capsys.readouterr().out
    assert "not compiled" in caplog.text


def test_compiling_without_pythons_headers_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.raises(InputError, match=r"Python\.h"):
        learner_for(small_config(settings={"learner.compile": True}))


@needs_gpu
@both_presets
@pytest.mark.parametrize("more", [{}, {"learner.compile": True}, {"policy.core": "lstm"}])
def test_the_gpu_matches_the_cpu_and_hands_out_cpu_data(preset, more):
    config, unrolls = pendulum(preset, more | {"learner.compile": False})
    cpu, gpu = learner_for(config), learner_for(pendulum(preset, more | {"learner.device": "cuda"})[0])
    for _ in range(3):
        train_on(cpu, unrolls)
        train_on(gpu, unrolls)
    torch.testing.assert_close(gpu.state(), cpu.state(), rtol=1e-2, atol=1e-3)  # this compares devices too
    sampler_for(config).pull(gpu.weights())
