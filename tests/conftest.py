import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from threadpoolctl import threadpool_limits

from robustsign.core.allocator import collect_garbage_seldom, keep_freed_memory
from tests.helpers import TINY, cli

# A test process per core does most. Sums depend on the number of threads, so subprocesses get one too.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpool_limits(1)
# Tests call the commands in this process, so it gets the settings that make the command line fast.
keep_freed_memory()
collect_garbage_seldom()
os.environ["HF_HUB_OFFLINE"] = "1"  # no test may need a model hub

# These take a minute or so each. Started last, one of them would keep one core busy while the others stand idle.
SLOW_FILES = {
    "test_approaches.py",
    "test_cluster.py",
    "test_contract.py",
    "test_detectors.py",
    "test_docs.py",
    "test_earned_passes.py",
    "test_frames.py",
    "test_gpu.py",
    "test_hardened.py",
    "test_known_answers.py",
    "test_pipeline.py",
    "test_report_page.py",
    "test_steady.py",
    "test_stored_formats.py",
    "test_street.py",
    "test_study.py",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A test and its fixtures draw the same numbers in every run, whatever ran before them."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, worker_id):
    """A whole tiny run, made once and copied for each process. Tests that change it take `run`."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent  # each of xdist's workers has a subfolder
    original = shared / "original-run"
    with FileLock(shared / "original-run.lock"):
        if not (original / "report.html").exists():
            cli("run", "--run", original, "--config", TINY, "--device", "cpu")
    return shutil.copytree(original, tmp_path_factory.mktemp("finished") / "run")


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
