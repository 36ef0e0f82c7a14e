import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import robustsign
from robustsign.data.classes import read_classes
from tests.helpers import (
    ColourModel,
    class_folders,
    cli,
    colour_pixels,
    figures,
    own_answers,
    random_pixels,
    replayed,
    save_onnx,
    small_cnn,
)

SMALL = {"eps": 1 / 255, "sticker_size": 1, "effort": 0.2, "pgd_steps": 10}


@pytest.fixture(scope="module")
def problem():
    pixels = random_pixels(20)
    labels = own_answers(small_cnn(), pixels)
    labels[:3] = (labels[:3] + 1) % 3
    return pixels, labels


def outcomes(results, model=None):
    return {(f.condition, f.severity): f.correct.tolist() for f in results.figures if model in (None, f.model)}


def test_batch_size_and_other_models_change_nothing(problem):
    expected = outcomes(robustsign.evaluate(small_cnn(), problem, batch_size=64, **SMALL))
    assert len(expected) == 20 and 0 < sum(expected["linf_worst", 1]) < 17
    assert outcomes(robustsign.evaluate(small_cnn(), problem, batch_size=1, **SMALL)) == expected
    company = {"other": robustsign.load_model(small_cnn(side=16, seed=1), image_size=16), "same": small_cnn()}
    assert outcomes(robustsign.evaluate(company, problem, batch_size=7, **SMALL), "same") == expected


def test_a_budget_of_zero_changes_nothing(problem):
    results = robustsign.evaluate(
        small_cnn(), problem, only="pgd_linf,linf_worst,sticker,sticker_optimized", eps=0, sticker_size=0
    )
    assert len(results.figures) == 5 and set(results.to_frame().status) == {"ok"}
    assert all(np.array_equal(figure.predicted, results.figures[0].predicted) for figure in results.figures)


def test_the_callers_model_and_random_numbers_are_left_alone(problem):
    model = small_cnn().train()
    state, random_state = {key: value.clone() for key, value in model.state_dict().items()}, torch.get_rng_state()
    results = robustsign.evaluate(model, problem, only="fog,pgd_linf", **SMALL)
    assert results.figures[0].correct.sum() == 17  # so it was judged in evaluation mode
    assert model.training and all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_audit_has_curves_that_only_fall_and_figures_derived_from_the_outcomes(problem):
    results = robustsign.evaluate(small_cnn(), problem, "audit", eps=2 / 255, sticker_size=1, effort=0.05, limit=12)
    found = {key: np.array(value) for key, value in outcomes(results).items()}
    noise = [
        ("clean", 0),
        ("linf_curve", 1),
        ("linf_worst", 2),
        ("linf_curve", 4),
        ("linf_curve", 8),
        ("linf_curve", 16),
    ]
    patches = [
        ("clean", 0),
        ("sticker", 1),
        ("sticker_optimized", 1),
        *(("sticker_curve", side) for side in (3, 5, 7, 9)),
    ]
    for chain in (noise, patches):
        assert (np.diff([found[key].astype(int) for key in chain], axis=0) <= 0).all()
    corruptions = {key: value for key, value in found.items() if results.threats[key[0]].in_benchmark}
    road = [value for (name, _), value in found.items() if results.threats[name].suite == "road"]
    assert len(road) == 6 + 4 * 5
    assert len(corruptions) == 12 * 5 + 8 + 7 + 7
    error = 1 - np.mean([value for (_, severity), value in corruptions.items() if severity <= 5])
    assert results.mean_corruption_error("Sequential")["error"] == pytest.approx(error)
    survivors = np.all([*corruptions.values(), *road, found["linf_worst", 2], found["sticker_optimized", 1]], 0)
    assert np.array_equal(found["every_threat", 0], survivors)


def test_limit_first_and_the_profiles_sample_sizes():
    labels = np.arange(900) % 3
    data = colour_pixels(labels, (6, 6)), labels

    def sizes(**options):
        results = robustsign.evaluate(ColourModel(), data, only="fog,pgd_linf,sticker", pgd_steps=2, **options)
        return [len(figure.images) for figure in results.general_figures], results.figures[0].images

    assert sizes()[0] == [900, 800, 80, 24]
    assert sizes(profile="standard")[0] == [900, 900, 400, 200]
    assert sizes(limit=6)[0] == [6] * 4 and np.bincount(labels[sizes(limit=6)[1]]).tolist() == [2, 2, 2]
    assert sizes(first=4)[1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "advice"), [({"bgr": True}, "without --bgr"), ({"mean": 100}, "without --mean"), ({}, None)]
)
def test_the_probe_names_the_flag_and_switches_nothing(options, advice):
    labels = np.arange(60) % 3
    model = nn.Sequential(ColourModel(), nn.ReLU())
    results = robustsign.evaluate(model, (colour_pixels(labels), labels), only="clean", **options)
    assert results.figures[0].accuracy == pytest.approx(1 / 3 if advice else 1)
    assert [advice in warning for warning in results.info["warnings"]] == ([True] if advice else [])


def test_numeric_folders_are_class_ids_whatever_else_is_present(tmp_path):
    widen = nn.Linear(3, 11, bias=False).requires_grad_(False)
    widen.weight.zero_()[[10, 2], [0, 1]] = 1
    class_folders(tmp_path, ("10", "2"))
    assert robustsign.evaluate(nn.Sequential(ColourModel(), widen), tmp_path, only="clean").figures[0].accuracy == 1
    with pytest.raises(ValueError, match=r"no output for these classes of the data: 10\. It has 3 outputs"):
        robustsign.evaluate(ColourModel(), tmp_path)


def test_named_classes_are_matched_by_name_and_mismatches_are_named(tmp_path):
    class_folders(tmp_path, ("Red Sign", "green"))
    assert (
        robustsign.evaluate(ColourModel(), tmp_path, only="clean", classes=["red_sign", "GREEN", "blue"])
        .figures[0]
        .accuracy
        == 1
    )
    for classes, cause in (
        (None, "has 3 outputs, and the data has 2"),
        (["a", "b"], "lists 2 classes"),
        (["a", "green", "b"], "Red Sign"),
    ):
        with pytest.raises(ValueError, match=cause):
            robustsign.evaluate(ColourModel(), tmp_path, classes=classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "stop\r\n\r\ngo\r\narrêt\r\n"),
        ("c.txt", "stop,go,arrêt"),
        ("c.csv", "\ufeffMy classes\nClassId;SignName\n1;go\n0;stop\n2;arrêt\n"),
        ("c.csv", "label,output\nstop,0\ngo,1\narrêt,2"),
        ("c.json", '["stop", "go", "arrêt"]'),
        ("c.json", '{"go": 1, "stop": 0, "arrêt": 2}'),
        ("c.json", '{"0": "stop", "1": "go", "2": "arrêt"}'),
    ],
)
def test_class_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_classes(str(tmp_path / name))[0] == ["stop", "go", "arrêt"]


@pytest.fixture
def attack(tmp_path, problem):
    np.savez(tmp_path / "data.npz", images=problem[0], labels=problem[1])
    save_onnx(small_cnn(), tmp_path / "model.onnx", torch.zeros(1, 3, 12, 12))
    return "attack", "--model", tmp_path / "model.onnx", "--data", tmp_path / "data.npz", "--run", tmp_path / "run"


def test_saved_examples_fool_the_model_and_replay_notices_when_they_do_not(tmp_path, attack, problem):
    cli(*attack, "--only", "fog,linf_worst,sticker", "--eps", "2/255", "--sticker-size", 2)
    run = tmp_path / "run"
    examples = [e for e in json.loads((run / "results.json").read_text())["examples"] if e["condition"] == "linf_worst"]
    assert len(examples) == 17 - figures(run).correct.linf_worst > 1
    for example in examples:
        saved = np.array(Image.open(run / example["file"]))
        assert np.abs(saved.astype(int) - problem[0][example["image"]]).max() <= 2
        assert own_answers(small_cnn(), saved[None])[0] != problem[1][example["image"]]
    assert replayed(run) > 0
    (run / examples[0]["file"]).write_bytes((run / examples[0]["clean"]).read_bytes())
    Image.new("RGB", (12, 12)).save(run / examples[1]["file"])
    faults = cli("replay", run, status=4)
    assert "does not fool the model" in faults and "is over its budget" in faults
    save_onnx(small_cnn(seed=1), tmp_path / "model.onnx", torch.zeros(1, 3, 12, 12))
    assert "hash differs" in cli("replay", run, status=2)


def test_a_sticker_image_replaces_the_fills(tmp_path, attack):
    Image.new("RGB", (30, 30), (255, 0, 255)).save(tmp_path / "patch.png")
    cli(*attack, "--only", "sticker", "--sticker-image", tmp_path / "patch.png", "--sticker-size", 3)
    saved = np.array(Image.open(next((tmp_path / "run/examples").glob("*/sticker/*.png"))))
    assert (saved == (255, 0, 255)).all(-1).sum() == 9


def test_torchattacks_runs_through_the_harness(tmp_path, attack):
    pytest.importorskip("torchattacks", reason="the extra torchattacks is not installed")
    cli(*attack, "--only", "linf_worst", "--eps", "1/255", "--attack", "torchattacks:APGD")
    table = figures(tmp_path / "run")
    assert table.correct.linf_worst <= table.correct["torchattacks:APGD"] < table.correct.clean
    assert "APGD" in cli(*attack, "--attack", "torchattacks:nothing", status=2)


def test_selftest_passes():
    assert "16 of 16 checks passed" in cli("selftest")


def test_the_batch_backs_off_when_memory_runs_out(problem):
    class Hungry(nn.Sequential):
        def forward(self, images):
            if len(images) > 6 and images.requires_grad:
                raise torch.OutOfMemoryError
            return super().forward(images)

    options = {"only": "pgd_linf", "eps": 1 / 255}
    expected = outcomes(robustsign.evaluate(small_cnn(), problem, **options))
    assert outcomes(robustsign.evaluate(Hungry(*small_cnn()), problem, **options)) == expected
