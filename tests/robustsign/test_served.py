"""Models behind a server."""

import re
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
import urllib3

from tests.helpers import ColourModel, PrefersRed, class_folders, cli, figures, junit_cases, requirements, save_onnx
from tests.inference_server import Server
from tests.tiny_detectors import NAMES, SIDE, Squares, save_frames

THREATS = "--only", "fog,contrast,gaussian_noise", "--batch-size", 10


def colours(images):
    """Reads the colour, and answers red where there is little of any."""
    means = images.mean((2, 3))
    return 10 * means + [3, 0, 0]


def served(**options):
    return Server(colours, [-1, 3, 16, 16], [-1, 3], **options)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda *arguments: None)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("data"), each=20)


@pytest.fixture(scope="module")
def of_file(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("file")
    model = save_onnx(PrefersRed(), run / "m.onnx", torch.zeros(1, 3, 16, 16))
    cli("attack", "--model", model, "--data", data, *THREATS, "--run", run)
    assert 0 < figures(run).correct.min() < 60
    return answers(run)


def answers(run):
    return pd.read_csv(run / "outcomes.csv")[["condition", "image", "predicted"]].to_numpy().tolist()


def attack(server, data, run, *flags, status=0):
    return cli("attack", "--model", server.url, "--data", data, *THREATS, "--run", run, *flags, status=status)


@pytest.mark.parametrize(("binary", "longest"), [(True, 64), (False, 3)])
def test_it_gives_the_outcomes_of_its_file_within_the_queries_that_were_announced(
    data, of_file, tmp_path, binary, longest
):
    with served(binary=binary, longest=longest) as server:
        printed = attack(server, data, tmp_path)
    assert answers(tmp_path) == of_file
    assert server.binary_requests == server.requests * binary
    assert server.images <= int(re.search(r"up to ([\d,]+) images", printed)[1].replace(",", ""))
    assert "Served by tiny-server 1.2; the model's version: 3" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again(data, of_file, tmp_path, status):
    def refuses_twice(number, scores):
        """By what is asked and not by its turn, which depends on the requests in flight."""
        asked[scores.tobytes()] += 1
        return status if asked[scores.tobytes()] <= 2 else None

    asked = Counter()
    with served() as server:
        server.fault = refuses_twice
        attack(server, data, tmp_path)
    assert min(asked.values()) >= 3 and answers(tmp_path) == of_file


def hang_up(scores):
    raise ConnectionError


FAULTS = {
    "stays busy": (lambda scores: 503, "status 503"),
    "breaks": (lambda scores: 500, "status 500"),
    "dies": (hang_up, "could not be reached"),
    "is slow": (lambda scores: threading.Event().wait(1) or None, "no answer within"),
    "drops a class": (lambda scores: scores[:, :2], "shape"),
    "drops an image": (lambda scores: scores[1:], "scores for each image"),
    "gives NaN": (lambda scores: np.nan * scores, "NaN"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_never_graded_and_the_run_resumes(data, of_file, tmp_path, name):
    fault, message = FAULTS[name]
    flags = "--require", requirements(tmp_path, condition="clean", at_least=0.5), "--server-timeout", 0.3
    with served() as server:
        attack(server, data, tmp_path / "counted")
        last, server.requests = server.requests, 0
        server.fault = lambda number, scores: fault(scores) if number > last - 25 else None
        assert message in attack(server, data, tmp_path, *flags, status=4)
        assert not (tmp_path / "results.csv").exists()
        server.fault = lambda number, scores: None
        attack(server, data, tmp_path, *flags[:2])
    assert answers(tmp_path) == of_file


def test_a_server_that_is_gone_withdraws_the_earlier_pass(data, tmp_path):
    wanted = "--require", requirements(tmp_path, condition="clean", at_least=0.5)
    with served() as server:
        attack(server, data, tmp_path, *wanted)
    assert "could not be reached" in attack(server, data, tmp_path, *wanted, status=4)
    assert [tag for tag, _ in junit_cases(tmp_path).values()] == ["error"]


def test_stored_answers_are_not_reused_for_another_model_at_the_address(data, tmp_path):
    def blind_in_haze(images):
        """It differs only on pictures of little contrast, which are not among those that identify it."""
        return colours(images) * np.where(images.std((2, 3)).max(1) < 0.02, -1, 1)[:, None]

    with served() as server:
        attack(server, data, tmp_path)
        before = figures(tmp_path).correct
        server.model = blind_in_haze
        assert "no longer answers as it did" in attack(server, data, tmp_path)
    assert figures(tmp_path).correct["contrast"] < before["contrast"]


def test_a_token_goes_to_its_server_and_nowhere_else(data, tmp_path, monkeypatch):
    with served(token="right-secret") as server, served() as other:
        assert "ROBUSTSIGN_TOKEN" in attack(server, data, tmp_path, status=4)
        monkeypatch.setenv("ROBUSTSIGN_TOKEN", "wrong-secret")
        printed = attack(server, data, tmp_path, status=4)
        monkeypatch.setenv("ROBUSTSIGN_TOKEN", "right-secret")
        printed += attack(server, data, tmp_path)
        server.fault, server.elsewhere = lambda number, scores: 307, f"{other.url}/infer"
        printed += attack(server, data, tmp_path, status=4)
    assert "redirect" in printed and not other.requests and "secret" not in printed
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_search_by_queries_can_fail_a_requirement_and_cannot_pass_a_stronger_one(data, tmp_path):
    lines = [{"condition": "linf_worst", "severity": levels, "at_least": 0.2} for levels in (1, 120)]
    command = "verify", "--data", data, "--require", requirements(tmp_path, *lines), "--queries", 30, "--limit", 20
    surrogate = save_onnx(ColourModel(), tmp_path / "m.onnx", torch.zeros(1, 3, 16, 16))
    with served() as server:
        printed = cli(*command, "--model", server.url, "--surrogate", surrogate, "--run", tmp_path, status=1)
    assert [tag for tag, _ in junit_cases(tmp_path).values()] == ["error", "failure"]
    assert server.images <= int(re.search(r"up to ([\d,]+) images", printed)[1].replace(",", ""))


def test_a_detector(tmp_path):
    data = save_frames(tmp_path / "data", [[(0, 0, 130, 0)], [(1, 1, 60, 1)], [(2, 2, 130, 0)]])
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    detector = Squares()
    with Server(lambda frames: detector(torch.from_numpy(frames)), [1, 3, SIDE, SIDE], [1, 7, 1029]) as server:
        cli(
            *("attack", "--model", server.url, "--data", data, "--only", "clean"),
            "--classes",
            tmp_path / "names.txt",
            "--run",
            tmp_path,
        )
    row = figures(tmp_path).loc["clean"]
    assert (row.correct, row.missed, row.misread) == (1, 1, 1)
