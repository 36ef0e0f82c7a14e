"""A pass needs the evidence that it names, whatever the labels look like and whatever happened in the folder before."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import robustsign
from tests.helpers import (
    ColourModel,
    cli,
    colour_pixels,
    figures,
    junit_cases,
    own_answers,
    random_pixels,
    requirements,
    save_onnx,
    save_photo,
    small_cnn,
)

STOP, THIRTY, KEEP_RIGHT = 14, 1, 38
NAMES = {STOP: "stop", THIRTY: "speed_limit_30", KEEP_RIGHT: "keep_right"}


def gtsrb_model(path, answers):
    """Has GTSRB's 43 outputs, and gives these three for red, green and blue."""
    widen = torch.nn.Linear(3, 43, bias=False).requires_grad_(False)
    widen.weight.zero_()[list(answers), [0, 1, 2]] = 1
    return save_onnx(torch.nn.Sequential(ColourModel(), widen), path, torch.zeros(1, 3, 16, 16))


def signs(root, folder_name=str, each=40):
    for colour, number in enumerate(NAMES):
        for index in range(each):
            save_photo(root / folder_name(number) / f"{index}.png", colour)
    return root


@pytest.mark.parametrize("folder_name", [str, NAMES.get], ids=["numeric", "named"])
@pytest.mark.parametrize("stop", ["14", "stop"])
def test_a_model_that_reads_stop_as_30_fails_with_any_labels(tmp_path, folder_name, stop):
    model = gtsrb_model(tmp_path / "m.onnx", (THIRTY, THIRTY, KEEP_RIGHT))
    limit = requirements(tmp_path, condition="clean", read_as="speed_limit*", at_most=0.1, **{"class": stop})
    flags = "--classes", "gtsrb", "--only", "clean", "--require", limit, "--run", tmp_path / "run"
    cli("attack", "--model", model, "--data", signs(tmp_path / "data", folder_name), *flags, status=1)
    outcomes = pd.read_csv(tmp_path / "run/outcomes.csv")
    found = set(zip(outcomes.label, outcomes.label_name, outcomes.predicted, strict=True))
    assert found == {(STOP, "stop", THIRTY), (THIRTY, "speed_limit_30", THIRTY), (KEEP_RIGHT, "keep_right", KEEP_RIGHT)}
    cli("report", tmp_path / "run", status=1)


def test_a_pattern_is_refused_where_classes_have_no_names(tmp_path):
    limit = requirements(tmp_path, condition="clean", read_as="speed_limit*", at_most=0.1)
    files = "--model", gtsrb_model(tmp_path / "m.onnx", NAMES), "--data", signs(tmp_path / "data", each=1)
    assert "--classes" in cli("attack", *files, "--require", limit, "--run", tmp_path / "run", status=2)


@pytest.mark.parametrize("seed", range(4))
def test_relabelling_and_reordering_change_no_verdict(tmp_path, seed):
    rng, labels = np.random.default_rng(seed), np.arange(120) % 3
    pixels = colour_pixels(np.where(np.arange(120) < 30 * (labels == 0), 1, labels), (8, 8))  # ten reds look green
    words = np.array(["stop", "speed_limit_30", "speed_limit_50"])
    wanted = requirements(
        tmp_path,
        {"condition": "clean", "class": "stop", "read_as": "speed_limit*", "at_most": 0.05},
        {"condition": "contrast", "class": "speed*", "at_least": 0.9},
        {"condition": "linf_worst", "at_least": 0.9},
    )

    def verdicts(name, outputs, label_of, order):
        (folder := tmp_path / name).mkdir()
        shuffle = torch.nn.Linear(3, 3, bias=False).requires_grad_(False)
        shuffle.weight.zero_()[outputs, [0, 1, 2]] = 1
        save_onnx(torch.nn.Sequential(ColourModel(), shuffle), folder / "m.onnx", torch.zeros(1, 3, 8, 8))
        (folder / "classes.txt").write_text("\n".join(words[np.argsort(outputs)]))
        for place, image in enumerate(order):
            (folder / "data" / str(label_of[labels[image]])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[image]).save(folder / "data" / str(label_of[labels[image]]) / f"{place}.png")
        flags = "--only", "contrast,linf_worst", "--limit", 120, "--require", wanted, "--run", folder / "run"
        files = "--model", folder / "m.onnx", "--classes", folder / "classes.txt", "--data", folder / "data"
        cli("attack", *files, *flags, "--eps", "1/255", status=1)
        return junit_cases(folder / "run")

    expected, outputs = verdicts("plain", np.arange(3), words, range(120)), rng.permutation(3)
    assert [kind for kind, _ in expected.values()] == ["failure", "system-out", "error"]
    by = [outputs, np.array([14, 1, 2]), np.char.upper(words), words][seed]
    assert verdicts("other", outputs, by, rng.permutation(120)) == expected


class Misleading(torch.nn.Module):
    """Answers as its network does. Within each step, the winner's lead grows as the true one shrinks."""

    def __init__(self, network=None, step=0.2):
        super().__init__()
        self.network, self.step = network or small_cnn(classes=6), step

    def forward(self, images):
        scores = self.network(images)
        best, second = scores.topk(2, 1).values.T
        return scores + (scores == best[:, None]) * (self.step - 2 * ((best - second) % self.step))[:, None]


def black_box():
    return lambda images: images.mean((2, 3))


@pytest.fixture
def attack(tmp_path):
    labels = np.arange(45) % 3
    np.savez(tmp_path / "d.npz", images=colour_pixels(labels, (8, 8)), labels=labels)
    return "attack", "--data", tmp_path / "d.npz", "--run", tmp_path / "run", "--model"


def test_pgd_is_checked_against_the_cascade_even_alone(attack, tmp_path):
    np.savez(tmp_path / "d.npz", images=random_pixels(30), labels=own_answers(Misleading().eval(), random_pixels(30)))
    wanted = requirements(tmp_path, condition="pgd_linf", at_least=0.4)
    cli(*attack, f"{__file__}:Misleading", "--only", "pgd_linf", "--require", wanted, status=(1, 3))
    table = figures(tmp_path / "run")
    assert list(table.index) == ["clean", "pgd_linf"] and table.correct.pgd_linf > 15
    assert "linf_worst broke" in table.reason.pgd_linf and table.status.pgd_linf == "unreliable"


def test_pgd_alone_cannot_pass_a_real_model_that_misleads_it(real_data, tmp_path):
    model = Misleading(robustsign.load_model(real_data / "models/plain-32.onnx").target.surrogates[0], step=6)
    options = {"image_size": 32, "only": "pgd_linf", "first": 40}
    wanted = requirements(tmp_path, condition="linf_worst", at_least=0.3)
    robustsign.evaluate(model, real_data / "GTSRB/Final_Test", require=wanted, **options).save(tmp_path)
    assert figures(tmp_path).correct.pgd_linf > 20 and figures(tmp_path).status.pgd_linf == "unreliable"
    cli("report", tmp_path, status=(1, 3))


ATTACKS = ("pgd_linf", "linf_worst", "sticker", "sticker_optimized")
EVIDENCE = {"pgd_linf": {"pgd_linf", "linf_worst"}, "sticker": {"sticker", "sticker_optimized"}, "linf": {"linf_worst"}}


@pytest.mark.parametrize("ran", [*itertools.combinations(ATTACKS, 1), ("pgd_linf", "sticker"), ATTACKS], ids=",".join)
def test_leaving_out_the_named_attack_never_passes(attack, tmp_path, ran):
    named = (*ATTACKS, "linf", "sticker_certified", "fog")
    wanted = requirements(tmp_path, *({"name": name, "condition": name, "at_least": 0.5} for name in named))
    flags = "--only", ",".join(ran), "--eps", "1/255", "--sticker-size", 1, "--require", wanted
    cli(*attack, "tests.helpers:ColourModel", *flags, status=3)
    passed = {name for name, (kind, _) in junit_cases(tmp_path / "run").items() if kind == "system-out"}
    assert passed == {name for name in named if EVIDENCE.get(name, {name}) & set(ran)}


def test_a_weaker_attack_can_fail_what_it_cannot_pass(attack, tmp_path):
    wanted = requirements(tmp_path, condition="sticker_optimized", at_least=0.5)
    flags = f"{__file__}:black_box", "--suite", "sticker", "--require", wanted, "--sticker-fill", "red,lime"
    assert "sticker_optimized did not run" in cli(*attack, *flags, "--sticker-size", 1, status=3)
    cli(*attack, *flags, "--sticker-size", 7, status=1)
    cli("verify", *attack[1:], *flags, "--sticker-size", 7, status=1)


def test_every_threat_cannot_pass_on_some_threats(attack, tmp_path):
    wanted = requirements(tmp_path, condition="every_threat", at_least=0.5)
    flags = "--suite", "audit", "--only", "jpeg_compression", "--require", wanted
    assert "did not run" in cli(*attack, "tests.helpers:ColourModel", *flags, status=3)


def test_frames_of_one_sign_do_not_count_as_different_signs(tmp_path):
    for index in range(80):
        save_photo(tmp_path / f"data/{STOP}/{index}.png")
        save_photo(tmp_path / f"GTSRB/Final_Test/Images/{index:05}.ppm")
    rows = "".join(f"{index:05}.ppm;{STOP}\n" for index in range(80))
    (tmp_path / "GTSRB/Final_Test/GT-final_test.csv").write_text("Filename;ClassId\n" + rows)
    wanted, run = requirements(tmp_path, condition="clean", at_least=0.95), tmp_path / "run"
    attack = "attack", "--model", gtsrb_model(tmp_path / "m.onnx", NAMES), "--only", "clean", "--require", wanted
    printed = cli(*attack, "--run", run, "--data", tmp_path / "data")
    for text in (printed, (run / "junit.xml").read_text(), (run / "report.html").read_text()):
        assert "assumes that each image shows a different physical sign" in text
    cli("report", run, "--frames-per-sign", 5, status=3)
    cli(*attack, "--run", run, "--data", tmp_path / "data", "--frames-per-sign", 5, status=3)
    assert figures(run).ci_low.clean == pytest.approx(0.025 ** (1 / 16))
    cli(*attack, "--run", run, "--data", tmp_path / "GTSRB", status=3)


def is_green(run):
    """Whether any file in the folder shows a pass."""
    suites = [ElementTree.parse(file).find("testsuite") for file in run.rglob("junit.xml")]
    reports = [file.read_text() for file in run.glob("report.*")]
    return any(s.get("failures") == s.get("errors") == "0" for s in suites) or any("Pass" in text for text in reports)


@pytest.fixture
def passed(tmp_path):
    files = "--model", gtsrb_model(tmp_path / "m.onnx", NAMES), "--data", signs(tmp_path / "data", each=10)
    wanted = requirements(tmp_path, condition="clean", at_least=0.5)
    cli(*(command := ("attack", *files, "--only", "clean", "--require", wanted, "--run", tmp_path / "run")))
    assert is_green(tmp_path / "run")
    return command


def test_the_latest_requirements_stay(passed, tmp_path):
    cli("report", tmp_path / "run", "--require", requirements(tmp_path, condition="fog", at_least=0.5), status=3)
    cli("report", tmp_path / "run", status=3)
    assert not is_green(tmp_path / "run")


@pytest.mark.parametrize("fault", ["m.onnx", "r.toml", "data/14/0.png", "a flag", "an interrupt"])
def test_no_pass_outlives_a_failed_run(passed, tmp_path, fault, monkeypatch):
    with monkeypatch.context() as patch:
        if whole := (tmp_path / fault).is_file() and (tmp_path / fault).read_bytes():
            (tmp_path / fault).write_bytes(whole[:20])
        if fault == "an interrupt":
            patch.setattr("PIL.Image.open", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        cli(*passed, *(["--limit", 0] if fault == "a flag" else []), status=4 if fault == "an interrupt" else 2)
    assert not is_green(tmp_path / "run")
    assert "did not finish" in cli("report", tmp_path / "run", status=3) and not is_green(tmp_path / "run")
    if whole:
        (tmp_path / fault).write_bytes(whole)
    cli(*passed)
    assert is_green(tmp_path / "run") and not (tmp_path / "run/superseded").exists()


def test_junit_cases_have_distinct_names_and_a_reason_in_the_body(passed, tmp_path):
    same = [{"name": name, "condition": "clean", "at_least": 0.999} for name in ("A", "A", "A (2)", "A")]
    cli("report", tmp_path / "run", "--require", requirements(tmp_path, *same), status=3)
    cases = junit_cases(tmp_path / "run")
    assert len(cases) == 4 and all("may lie anywhere from 88.4% to 100%" in body for _, body in cases.values())


@pytest.mark.parametrize("condition", ["pgd_transfer", "pgd_main"])
def test_a_weak_protocol_never_passes(attack, tmp_path, condition):
    wanted, model = requirements(tmp_path, condition=condition, at_least=0.5), "tests.helpers:ColourModel"
    flags = model, "--surrogate", model, "--only", condition, "--require", wanted, "--eps"
    assert "weak on purpose" in cli(*attack, *flags, "1/255", status=3)
    cli(*attack, *flags, "0.5", status=1)
