"""Jobs on a local cluster of real processes, which are killed midway."""

import json
import logging
import operator
import subprocess
import sys
import time

import pytest

from robustsign.core import dask
from robustsign.core.errors import RunError

pytest.importorskip("distributed", reason="the extra cluster is not installed")


class Processes:
    def __init__(self, folder):
        self.started, file = [], folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", 0, "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def worker(self):
        return self.start("worker", self.address, "--nthreads", 1, "--no-nanny")

    def start(self, role, *flags):
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *local, *map(str, flags)]
        self.started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return self.started[-1]


@pytest.fixture
def processes(tmp_path):
    yield (running := Processes(tmp_path))
    for process in running.started:
        process.kill()
        process.wait()


def doubles(address, count=12):
    return dask.each(address, operator.mul, [(number, 2) for number in range(count)])


def test_losing_the_last_worker_is_said_and_survived_or_ends_the_wait(processes, monkeypatch):
    workers, results = [processes.worker()], doubles(processes.address)
    first = next(results)
    workers[0].kill()
    monkeypatch.setattr(dask.log, "warning", lambda *_: workers.append(processes.worker()))
    assert sorted([first, *results]) == list(range(0, 24, 2)) and len(workers) == 2

    warnings = []
    monkeypatch.setattr(dask.log, "warning", lambda message, *_: warnings.append(message))
    monkeypatch.setattr(dask, "PATIENCE_SECONDS", 0)
    next(results := doubles(processes.address))
    workers[1].kill()
    with pytest.raises(RunError, match="has no workers left"):
        list(results)
    assert "The last Dask worker was lost" in warnings[-1]


def test_a_jobs_own_error_comes_back_and_a_lost_scheduler_gets_one_sentence(processes, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 2)
    processes.worker()
    with pytest.raises(ZeroDivisionError):
        list(dask.each(processes.address, operator.truediv, [(1, 0)]))

    logged = []
    monkeypatch.setattr(logging.Logger, "handle", lambda _, record: logged.append(record.getMessage()))
    next(results := doubles(processes.address))
    processes.scheduler.kill()
    with pytest.raises(RunError, match=f"scheduler at {processes.address} was lost"):
        list(results)
    assert not logged
