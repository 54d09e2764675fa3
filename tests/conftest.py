import os
import tempfile

import pytest
import torch
from hypothesis import settings

from support import Process

# Dummy credentials, and no looking for real ones. Ray is only ever started by vmpo, or by
# ray_cluster.py; both keep it from asking the clouds' metadata addresses.
os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="", MLFLOW_DISABLE_TELEMETRY="true")
# What a user's runs leave in their home goes to a folder of the tests' own.
_STATE = tempfile.TemporaryDirectory(prefix="vmpo-state-")
os.environ["XDG_STATE_HOME"] = _STATE.name

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture
def start(tmp_path):
    """Start the command line in a process of its own. Whatever is left of it is ended after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Process(arguments, tmp_path / f"output-{len(started)}", **{"cwd": tmp_path} | options))
        return started[-1]

    yield start
    for process in started:
        process.end()
