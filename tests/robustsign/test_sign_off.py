"""`verify`, aimed attacks, slices and the regression gate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import robustsign
from robustsign.cli.selftest import linear_problem
from robustsign.data.samples.repeats import Repeats
from robustsign.evaluation.sequential import looks
from robustsign.results.slices import weakest_slices
from robustsign.results.statistics import TAIL, clopper_pearson, effective_size, interval
from tests.helpers import ColourModel, cli, colour_pixels, figures, junit_cases, replayed, requirements, save_photo

MODEL = "--model", "tests.helpers:ColourModel"


def colours(labels, wrong=False, side=4):
    return colour_pixels(np.asarray(labels) + wrong, (side, side))


def test_verify_runs_only_what_is_named_and_stops_early_in_a_clear_case(tmp_path):
    labels = np.arange(1500) % 3
    data = colours(labels, np.random.default_rng(0).random(1500) < 0.1), labels

    def verdict(threshold):
        wanted = requirements(tmp_path, condition="jpeg_compression", severity=2, at_least=threshold)
        results = robustsign.verify(ColourModel(), data, wanted)
        assert results.to_frame()[["condition", "severity"]].values.tolist() == [["clean", 0], ["jpeg_compression", 2]]
        return results.outcome, results.verdicts()[0].n

    assert verdict(0.9) == ("inconclusive", 1500)
    (passed, few), (failed, fewer) = verdict(0.7), verdict(0.995)
    assert (passed, failed) == ("pass", "fail") and max(few, fewer) < 1500 / 4


@pytest.mark.parametrize(
    ("rate", "frames", "correlation"), [(0.5, 1, 0), (0.9, 1, 0), (0.9, 5, 0.5), (0.97, 5, 0.95), (0.7, 10, 0.2)]
)
def test_at_the_threshold_false_passes_stay_within_5_percent(rate, frames, correlation):
    """Signs come once each before any comes again, as in the order of a run."""
    rng, groups, sizes, passes = np.random.default_rng(0), np.arange(2000) % (2000 // frames), looks(2000), 0
    for _ in range(400):
        weight = 1 / max(correlation, 1e-6) - 1
        good = rng.random(2000) < rng.beta(rate * weight, (1 - rate) * weight, 2000)[groups]
        for size in sizes:
            tail = TAIL / (len(sizes) - 1) if size < 2000 else TAIL
            low, high = clopper_pearson(good[:size].mean(), effective_size(good[:size], groups[:size]), tail)
            if low >= rate or high < rate:
                break
        passes += low >= rate
    assert passes / 400 <= 0.05


def test_an_early_stop_keeps_its_wider_interval_in_later_reports(tmp_path):
    np.savez(tmp_path / "d.npz", images=colours(np.arange(600) % 3), labels=np.arange(600) % 3)
    wanted = requirements(tmp_path, condition="contrast", at_least=0.88)  # 32 faultless images would do for one look
    cli("verify", *MODEL, "--data", tmp_path / "d.npz", "--require", wanted, "--run", tmp_path / "run")
    cases, low = junit_cases(tmp_path / "run"), stats.binomtest(64, 64).proportion_ci(1 - 0.05 / 4).low
    least = f"{np.floor(1000 * low) / 10:g}"
    assert f"64 of 64 signs (100%). Even allowing for chance, the true rate is at least {least}%" in str(cases)
    assert figures(tmp_path / "run").ci_low["contrast"] == pytest.approx(low)  # a result has one interval
    assert f"({least}–100, n = 64)" in (tmp_path / "run/report.md").read_text()
    cli("report", tmp_path / "run")
    assert junit_cases(tmp_path / "run") == cases


@pytest.mark.parametrize("sample", [40, 400])
def test_intervals_cover_where_frames_are_declared_but_not_known(sample):
    rng, labels, covered = np.random.default_rng(0), np.zeros(sample, int), 0
    repeats = Repeats.declared(5, np.zeros(400, int)).per_sign(labels, labels)
    for _ in range(400):
        low, high = interval(rng.permutation(np.repeat(rng.random(80) < 0.7, 5))[:sample], np.arange(sample), repeats)
        covered += low <= 0.7 <= high
    assert 0.94 <= covered / 400 <= 0.99


@pytest.fixture
def weather(tmp_path):
    """60 images of each class. In rain, which a sixth are in, class 0 looks like class 1."""
    rows = []
    for index in range(180):
        label, rains = index % 3, index < 30
        save_photo(tmp_path / f"data/{index}.png", max(label, rains), (8, 8 + 8 * (index % 2)))
        rows.append(f"{index}.png,{label},{'Rain' if rains else 'dry'}\n")
    (tmp_path / "data/labels.csv").write_text("path,label,Weather\n" + "".join(rows))
    return *MODEL, "--image-size", 8, "--data", tmp_path / "data/labels.csv", "--run", tmp_path / "run"


def test_verify_names_what_the_data_cannot_pass(weather, tmp_path):
    wanted = requirements(tmp_path, name="Rare", condition="contrast", at_least=0.99, **{"class": 1})
    printed = cli("verify", *weather, "--require", wanted, status=3)
    assert "cannot pass 'Rare'" in printed and "368 different signs" in printed and "60 of 60" in printed
    assert 0.025 ** (1 / 367) < 0.99 <= 0.025 ** (1 / 368)
    assert "--require" in cli("verify", *weather, status=2)


@pytest.mark.parametrize("command", [("verify",), ("attack", "--only", "contrast")])
def test_requirements_on_slices(weather, tmp_path, command):
    wanted = requirements(
        tmp_path,
        {"name": "rain", "condition": "contrast", "where": "weather = rain", "at_least": 0.9},
        {"name": "dry", "condition": "contrast", "where": ["Weather != rain", "width<16"], "at_least": 0.9},
    )
    cli(*command, *weather, "--require", wanted, status=1)
    cases = junit_cases(tmp_path / "run")
    assert cases["rain"][0] == "failure" and "20 of 30 signs (66.7%)" in cases["rain"][1]
    assert cases["dry"][0] == "system-out"
    cli("report", tmp_path / "run", status=1)
    assert junit_cases(tmp_path / "run") == cases


def test_attack_adds_the_images_and_severities_that_requirements_name(weather, tmp_path):
    wanted = requirements(
        tmp_path,
        {"condition": "contrast", "class": 2, "at_least": 0.7},
        {"condition": "contrast", "severity": 2, "at_least": 0.3},
    )
    cli("attack", *weather, "--only", "contrast", "--limit", 15, "--require", wanted)
    assert figures(tmp_path / "run").loc["contrast", ["severity", "n"]].values.tolist() == [[5, 15], [2, 15]]
    assert all("of 15 signs" in body for _, body in junit_cases(tmp_path / "run").values())


def test_severity_and_class_narrow_a_run_but_no_requirement(weather, tmp_path):
    cli("attack", *weather, "--only", "contrast", "--severity", 3, "--class", 2, "--class", 1)
    assert figures(tmp_path / "run")[["severity", "n", "correct"]].values.tolist() == [[0, 120, 120], [3, 120, 120]]
    for wanted in ({"condition": "clean"}, {"condition": "contrast", "class": 1}):
        cli("report", tmp_path / "run", "--require", requirements(tmp_path, **wanted, at_least=0.5), status=3)
    assert "1 to 5" in cli("attack", *weather, "--only", "fog", "--severity", 6, status=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('where = "wether = rain"', "Did you mean 'weather'"),
        ('where = "weather = rian"', "Did you mean 'rain'"),
        ('where = "weather < 3"', "holds text"),
        ('where = "width = big"', "holds numbers"),
        ('where = "10 < width < 20"', "not one comparison"),
        ("where = \"__import__('os').getcwd()\"", "not one comparison"),
        ('class = "7"', "Unknown class"),
        ("severity = 9", "1 to 5"),
        ("colour = 1", "Unknown key"),
    ],
)
def test_a_bad_requirement_is_refused_by_its_line_before_any_work(weather, tmp_path, line, cause):
    good = '[[requirement]]\ncondition = "fog"\nat_least = 0.5\n'
    (tmp_path / "r.toml").write_text(f"{good}\n{good}{line}")
    printed = cli("verify", *weather, "--require", tmp_path / "r.toml", status=2)
    assert "line 8" in printed and cause in printed and not (tmp_path / "run/outcomes.sqlite").exists()


def test_the_weakest_slice_is_found_and_none_in_noise(weather, tmp_path):
    assert "weakest where weather = Rain" in cli("attack", *weather, "--only", "clean")
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    results = robustsign.evaluate(ColourModel(), (colours(labels, rng.random(300) < 0.3), labels), only="clean")
    alarms = 0
    for _ in range(40):
        results.properties = pd.DataFrame(rng.random((300, 4)), columns=list("abcd"))
        alarms += any(found.significant for found in weakest_slices(results, results.figures[0]))
    assert alarms <= 4


def test_an_aimed_attack_decides_a_confusion_as_the_closed_form_does(tmp_path):
    model, pixels, labels = linear_problem(classes=3, count=150)
    pixels = pixels.clip(6, 249)  # so that every pixel can move either way
    with torch.no_grad():
        model[1].bias[2] -= 8  # out of reach within the budget
        scores = model(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    labels, weights = scores.argmax(1).numpy(), model[1].weight
    reachable = (scores[:, 0] - scores[:, 1] < 6 / 255 * (weights[1] - weights[0]).abs().sum())[labels == 0]
    wanted = requirements(
        tmp_path, *({"condition": "linf", "class": 0, "read_as": aim, "at_most": 0.1} for aim in (1, 2))
    )
    results = robustsign.evaluate(model, (pixels, labels), "pgd", eps=6 / 255, limit=150, require=wanted)
    near, far = results.verdicts()
    assert (near.outcome, near.rate) == ("fail", pytest.approx(reachable.float().mean().item()))
    assert (far.wording, far.rate) == ("not refuted", 0)


class Dim(ColourModel):
    """Sees nothing once the contrast is low."""

    def forward(self, images):
        return torch.nn.functional.threshold(super().forward(images), 7, 0)


def test_the_gate_fails_a_worse_model_also_at_another_input_size(tmp_path):
    labels = np.arange(60) % 3
    data, options = (colours(labels, side=16), labels), {"only": "fog,gaussian_noise"}
    robustsign.evaluate(ColourModel(), data, **options).save(tmp_path / "old")
    robustsign.evaluate(Dim(), data, image_size=24, **options).save(tmp_path / "new")
    robustsign.evaluate(ColourModel(), data, only="gaussian_noise").save(tmp_path / "less")
    cli("report", tmp_path / "old", tmp_path / "new")
    printed = cli("report", tmp_path / "old", tmp_path / "new", "--fail-if-worse", status=1)
    assert "FAIL: Dim, no worse than before: fog" in printed
    kinds = {name.split()[-1]: kind for name, (kind, _) in junit_cases(tmp_path / "new").items()}
    assert kinds == {"clean": "error", "fog": "failure", "gaussian_noise": "error"}
    assert "another input size" in (tmp_path / "new/junit.xml").read_text()
    cli("report", tmp_path / "new", tmp_path / "old", "--fail-if-worse", "--margin", 0.1, status=3)
    assert "lacks it" in cli("report", tmp_path / "old", tmp_path / "less", "--fail-if-worse", status=3)


def test_a_model_for_some_of_the_classes_is_tested_on_those(tmp_path):
    for label, name in enumerate(("red", "green", "blue", "other")):
        save_photo(tmp_path / name / "0.png", label)
    results = robustsign.evaluate(ColourModel(), tmp_path, only="clean", classes=["red", "green", "blue"])
    assert results.to_frame().n[0] == 3 and "left out: other" in results.info["warnings"][0]
    with pytest.raises(ValueError, match="no output for these classes"):
        robustsign.evaluate(ColourModel(), tmp_path, only="clean", classes=["red", "green", "bleu"])


def test_verify_decides_the_shipped_example_on_real_photos(real_data, tmp_path):
    files = "--model", real_data / "models/plain-32.onnx", "--data", real_data / "GTSRB/Final_Test"
    cli(
        "verify",
        *files,
        "--require",
        Path(__file__).parents[2] / "examples/requirements.toml",
        "--run",
        tmp_path,
        status=1,
    )
    assert [kind for kind, _ in junit_cases(tmp_path).values()] == ["failure"] * 4
    assert replayed(tmp_path) > 0


def test_verify_proves_a_certificate_for_the_wrapped_model(tmp_path):
    labels = np.arange(12) % 3
    wanted = requirements(tmp_path, condition="sticker_certified", at_least=0.6)
    (verdict,) = robustsign.verify(ColourModel(), (colours(labels, side=12), labels), wanted, sticker_size=1).verdicts()
    assert (verdict.wording, verdict.model) == ("proven", "ColourModel+patchcleanser")
