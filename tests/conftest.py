import os
import shutil
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_limits

from tests.helpers import TINY, cli

# A test process per core does most. Sums depend on the number of threads, so subprocesses get one too.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A whole tiny run. Tests that change it take `run`."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    cli("run", "--run", folder, "--config", TINY, "--device", "cpu")
    return folder


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ROBUSTSIGN_TEST_DATA"):
        pytest.skip("ROBUSTSIGN_TEST_DATA is not set; docs/development.md says what it must hold")
    return Path(os.environ["ROBUSTSIGN_TEST_DATA"])


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """The tiny studio dataset."""
    folder = tmp_path_factory.mktemp("rendered")
    cli("render", "--run", folder, "--config", TINY)
    return folder / "dataset"
