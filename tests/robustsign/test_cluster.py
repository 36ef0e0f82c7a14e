"""Shards on a real local cluster, whose workers share no files with the test."""

import socket
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

import robustsign
from robustsign.core import dask
from robustsign.evaluation.executors import cluster
from robustsign.evaluation.store import OutcomeStore
from tests.helpers import TINY, cli, own_answers, random_pixels, save_onnx, small_cnn
from tests.tiny_detectors import Squares, save_detector

distributed = pytest.importorskip("distributed", reason="the extra cluster is not installed")


@pytest.fixture(scope="module")
def local_cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as started:
        yield started


def test_users_models_and_threats_travel_with_the_work(local_cluster, tmp_path, monkeypatch):
    pixels, files = random_pixels(12), tmp_path / "files"
    files.mkdir()
    save_onnx(small_cnn(), files / "a.onnx", torch.zeros(1, 3, 12, 12))
    torch.jit.save(torch.jit.script(small_cnn()), files / "b.pt")
    (files / "beside_c.py").write_text("from torch import nn\nclass Own(nn.Sequential): pass")
    (files / "c.py").write_text(
        "from beside_c import Own\nfrom tests.helpers import small_cnn\ndef load(): return Own(*small_cnn())"
    )
    models = [
        robustsign.load_model(files / name, image_size=12, trust=True) for name in ("a.onnx", "b.pt", "c.py:load")
    ]
    data, options = (
        (pixels, own_answers(small_cnn(), pixels)),
        {"only": "snow,linf_worst,sticker", "eps": 1 / 255, "sticker_size": 1},
    )
    (files / "threats.py").write_text("from beside_c import Own\ndef dim(images): return Own()(images) / 2")
    options["threat"] = [f"{files}/threats.py:dim", f"{Path(__file__).parents[2]}/examples/dark_bar.py:DarkBar"]
    options |= {"batch_size": 5, "effort": 0.2, "surrogate": files / "a.onnx"}
    expected = robustsign.evaluate(models, data, **options).to_frame()
    pack = cluster.SharedModels

    def pack_and_hide_the_files(*arguments):
        files.rename(tmp_path / "hidden")
        monkeypatch.setattr(cluster, "SharedModels", pack)
        return pack(*arguments)

    monkeypatch.setattr(cluster, "SharedModels", pack_and_hide_the_files)
    assert (
        robustsign.evaluate(models, data, scheduler=local_cluster.scheduler_address, **options)
        .to_frame()
        .equals(expected)
    )


def test_the_results_are_the_same_even_if_a_worker_is_killed_midway(local_cluster, run, monkeypatch):
    expected, add, killed = (run / "results.csv").read_bytes(), OutcomeStore.add, []
    (run / "outcomes.sqlite").unlink()
    (run / "results.csv").unlink()

    def add_and_kill_a_worker(store, job, work):
        if not killed and any(outcome.details for outcome in work.outcomes.values()):  # the first attack is back
            killed.append(local_cluster.workers[0].pid)
            local_cluster.workers[0].process.process._process.kill()
        return add(store, job, work)

    monkeypatch.setattr(OutcomeStore, "add", add_and_kill_a_worker)
    cli("attack", "--run", run, "--config", TINY, "--device", "cpu", "--scheduler", local_cluster.scheduler_address)
    assert killed and local_cluster.workers[0].pid != killed[0]
    assert (run / "results.csv").read_bytes() == expected


def test_an_unreachable_scheduler_gets_a_clear_error(run, monkeypatch):
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 1)
    with socket.socket() as reserved:  # ours, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"No Dask scheduler answers at {address}" in cli(
            "attack", "--run", run, "--scheduler", address, status=2
        )


def test_a_study_gives_the_same_records_and_brings_its_models_home(local_cluster, rendered, tmp_path):
    (tmp_path / "s.toml").write_text('methods = ["ada-gvae"]\nattack = false')
    flags = tmp_path / "s.toml", "--config", TINY, "--data", rendered
    cli("study", *flags, "--run", tmp_path / "here")
    cli("study", *flags, "--run", tmp_path / "there", "--scheduler", local_cluster.scheduler_address)
    here, there = (
        pd.read_csv(tmp_path / run / "studies/s/results.csv").drop(columns="seconds") for run in ("here", "there")
    )
    assert here.equals(there) and here.mig.notna().all()
    assert robustsign.load_model(next(tmp_path.glob("there/trials/*/models/ada-gvae+spn"))).outputs == 8


def test_a_wrapped_model_is_certified_there_too(local_cluster):
    pixels = random_pixels(8)
    work = partial(
        robustsign.evaluate, small_cnn(), (pixels, own_answers(small_cnn(), pixels)), "certify", sticker_size=1
    )
    assert work(scheduler=local_cluster.scheduler_address).to_frame().equals(work().to_frame())


def test_a_drive_and_its_phantoms_come_out_the_same(local_cluster, tmp_path):
    from tests import drives

    drives.write_video(tmp_path / "drive.mp4")
    (tmp_path / "drive.csv").write_text(drives.as_table())
    model = save_detector(tmp_path / "squares.onnx", Squares())
    options = {"only": "phantom,pgd_transfer", "surrogate": model, "linf_images": 1, "pgd_steps": 1, "effort": 0.05}
    here = robustsign.evaluate(model, tmp_path, **options).to_frame()
    there = robustsign.evaluate(model, tmp_path, scheduler=local_cluster.scheduler_address, **options).to_frame()
    assert there.equals(here) and there.phantoms[0] == drives.expected("majority")[2]
