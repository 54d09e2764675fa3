import platform
import subprocess
from pathlib import Path

import pytest
import torch

from vmpo.learning.device import has_bfloat16
from vmpo.system.hardware import processor

ZEN_2 = "cpu family\t: 23\nmodel\t\t: 49\nmodel name\t: AMD EPYC\nflags\t\t: fma avx2\npower management:\n"
ZEN_5 = "cpu family\t: 26\nmodel\t\t: 2\nmodel name\t: AMD EPYC\nflags\t\t: fma avx2 avx512_bf16\npower management:\n"
GRAVITON = "Features\t: fp asimd bf16\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"


@pytest.mark.parametrize(
    ("info", "name", "bfloat16"),
    [
        (ZEN_2, "AMD EPYC family 23 model 49", False),
        (ZEN_5, "AMD EPYC family 26 model 2", True),
        (GRAVITON, "aarch64 implementer 0x41 part 0xd40", True),
    ],
)
def test_linux_tells_which_processor_it_has(info, name, bfloat16, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(Path, "read_text", lambda _: f"processor\t: 0\n{info}\nprocessor\t: 1\n{info}")
    assert processor() == name
    assert has_bfloat16(torch.device("cpu")) == bfloat16


def test_a_mac_is_asked_through_sysctl(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(subprocess, "getoutput", {"/usr/sbin/sysctl -n machdep.cpu.brand_string": "Apple M2"}.get)
    assert processor() == "Apple M2"
