"""--decision through the command line, on tracks whose every reading is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import robustsign
from tests.helpers import COLOURS, ColourModel, cli, figures, junit_cases, requirements, save_onnx

RED, GREEN, BLUE = range(3)
# The true class, and the colour of each frame, which is what the model reads.
TRACKS = [
    (RED, [RED] * 5),
    (RED, [GREEN, GREEN, GREEN, RED, RED]),
    (GREEN, [GREEN, GREEN, GREEN, BLUE]),
    (GREEN, [RED, BLUE, GREEN, RED, GREEN, GREEN, BLUE, GREEN, RED, BLUE, GREEN, GREEN]),
    (BLUE, [BLUE, RED]),
]
# By rule, for each track: the decision, the frame from which it stays right, and the flickers.
EXPECTED = {
    "last": [(RED, 0, 0), (RED, 3, 1), (BLUE, None, 1), (GREEN, 10, 9), (RED, None, 1)],
    "majority": [(RED, 0, 0), (GREEN, None, 0), (GREEN, 0, 0), (GREEN, 5, 1), (-1, None, 0)],
    "2-in-a-row": [(RED, 1, 0), (RED, 4, 1), (GREEN, 1, 0), (GREEN, 5, 0), (-1, None, 0)],
}


def write_tracks(folder, tracks, name="{label}/{track:05}_{frame:05}.png"):
    """Frame f is 16 + f pixels wide. Returns their table."""
    rows = []
    for track, (label, colours) in enumerate(tracks):
        for frame, colour in enumerate(colours):
            path = name.format(label=label, track=track, frame=frame, backwards=99 - frame)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            pixel = tuple(COLOURS[colour]) if isinstance(colour, int) else colour
            Image.new("RGB", (16 + frame,) * 2, pixel).save(folder / path)
            rows.append({"path": path, "label": label, "track": f"t{track}", "frame": frame})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_onnx(ColourModel(), tmp_path_factory.mktemp("model") / "model.onnx", torch.zeros(1, 3, 8, 8))


@pytest.fixture
def attack(tmp_path, model):
    def run(*flags, data=tmp_path / "data", only="clean", status=0):
        return cli(
            "attack", "--model", model, "--data", data, "--only", only, "--run", tmp_path / "run", *flags, status=status
        )

    return run


def assert_decided(run, rule):
    table = pd.read_csv(run / "approaches.csv").sort_values("first_file")
    found = zip(table.decided, (table.settling_width - 16).replace(np.nan, None), table.flickers, strict=True)
    assert list(found) == EXPECTED[rule]
    right = sum(frame is not None for _, frame, _ in EXPECTED[rule])
    row = figures(run).loc["clean"]
    assert (row.n, row.correct, row.approaches, row.approaches_correct) == (28, 17, 5, right)
    assert row.approach_ci_low < right / 5 < row.approach_ci_high
    assert row.flickers == np.mean([flickers for _, _, flickers in EXPECTED[rule]])


def test_each_rule_in_one_folder_and_then_none(attack, tmp_path):
    write_tracks(tmp_path / "data", TRACKS)
    run = tmp_path / "run"
    for rule, spelling in zip(EXPECTED, ("LAST", "majority", "2 in a row"), strict=True):
        assert "Warning: These tracks" not in attack("--decision", spelling)
        assert_decided(run, rule)
    page = (run / "report.html").read_text()
    assert 'class="strip"' in page and "2 frames in a row" in page
    cli("report", run)
    assert (run / "report.html").read_text() == page
    attack()
    assert not (run / "approaches.csv").exists() and "approaches" not in figures(run)
    assert "each approach" not in (run / "report.md").read_text()


def test_a_table_orders_frames_by_their_number_and_not_by_row_or_name(attack, tmp_path):
    table = write_tracks(tmp_path / "data", TRACKS, "{track}-{backwards}.png").sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "data/labels.csv", index=False)
    attack("--decision", "last")
    assert_decided(tmp_path / "run", "last")
    table.drop(columns="frame").to_csv(tmp_path / "data/labels.csv", index=False)
    printed = attack("--decision", "last")
    assert "order of the last number in their names" in printed and "gets smaller in 5 of 5" in printed


def test_unpadded_frame_numbers_are_in_order(attack, tmp_path):
    table = write_tracks(tmp_path / "data", TRACKS, "{track}/frame{frame}.png")
    table.drop(columns="frame").to_csv(tmp_path / "data/labels.csv", index=False)
    attack("--decision", "2-in-a-row")
    assert_decided(tmp_path / "run", "2-in-a-row")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(columns="track"), "do not say which of them show one sign"),
        (lambda table: table.assign(track=table.index), "no sign has more than one"),
        (lambda table: table.assign(track=table.track.replace("t1", "")), "these have none: 1-0.png"),
        (lambda table: table.assign(track="same"), "same class, track and frame number"),
        (lambda table: table.assign(frame=table.frame.replace(3, "late")), "is 'late', not a number"),
    ],
    ids=range(5),
)
def test_data_without_ordered_frames_is_refused(attack, tmp_path, change, cause):
    table = write_tracks(tmp_path / "data", TRACKS, "{track}-{frame}.png")
    change(table).to_csv(tmp_path / "data/labels.csv", index=False)
    assert cause in attack("--decision", "last", status=2)


@pytest.mark.parametrize("rule", ["first", "0-in-a-row", "-2-in-a-row", "N-in-a-row"])
def test_an_unknown_rule_is_refused(attack, rule):
    assert "should be last, majority" in attack("--decision", rule, status=2)


def test_training_tracks_are_pointed_to_and_warned_of(attack, tmp_path):
    write_tracks(tmp_path / "data/train", TRACKS)
    write_tracks(tmp_path / "data/test", TRACKS, "{label}/photo-{track}-{frame}.png")
    assert f"give --data {tmp_path / 'data/train'}." in attack("--decision", "last", status=2)
    rule = requirements(tmp_path, condition="clean", at_least=0.01)
    printed = attack("--decision", "5-in-a-row", "--require", rule, data=tmp_path / "data/train", status=3)
    assert "If they trained model, its figures are too high" in printed
    assert "2 of 5 approaches have too few frames" in printed


@pytest.mark.parametrize("sample", ["limit", "first"])
def test_a_sample_is_of_whole_approaches(tmp_path, model, sample):
    lengths = write_tracks(tmp_path, TRACKS * 3).groupby("track").size()
    results = robustsign.evaluate(model, tmp_path, only="fog", decision="last", **{sample: 7})
    (fog,) = (figure for figure in results.figures if figure.condition == "fog")
    tracks = results.images.file.loc[fog.images].str.extract(r"(\d+)_")[0].astype(int).value_counts()
    assert len(tracks) == 7 and all(count == lengths[f"t{track}"] for track, count in tracks.items())


def test_requirements_count_approaches_and_where_cuts_them(attack, tmp_path):
    write_tracks(tmp_path / "data", [(RED, [GREEN, GREEN, RED]), (GREEN, [RED, RED, GREEN])] * 10)
    rules = requirements(
        tmp_path,
        {"name": "whole", "condition": "clean", "at_least": 0.8},
        {"name": "far", "condition": "clean", "where": "width < 18", "at_least": 0.5},
        {"name": "strict", "condition": "clean", "at_least": 0.9},
        {"name": "confusion", "condition": "clean", "class": "0", "read_as": "1", "at_most": 0.4},
    )
    for rule, tags in ("last", "system-out failure error system-out"), ("majority", "failure " * 4):
        attack("--decision", rule, "--require", rules, status=1)
        cases = junit_cases(tmp_path / "run")
        assert [tag for tag, _ in cases.values()] == tags.split()
        assert f"rule {rule}" in cases["whole"][1] and "of 20 approaches" in cases["whole"][1]


def test_an_attack_on_single_frames_cannot_pass_by_scattering_its_wrong_answers(attack, tmp_path):
    """Noise turns two weak frames green and two blue. Had the four agreed, they would outvote the three safe ones."""
    weak = [(102, 100, 99), (102, 99, 100), (102, 100, 99), (102, 99, 100)]
    write_tracks(tmp_path / "data", [(RED, [*weak, RED, RED, RED])] * 8 + [(GREEN, [GREEN] * 2), (BLUE, [BLUE] * 2)])
    rule = requirements(tmp_path, condition="linf_worst", at_least=0.6)
    printed = attack("--decision", "majority", "--require", rule, "--eps", "2/255", only="linf_worst", status=3)
    row = figures(tmp_path / "run").loc["linf_worst"]
    assert (row.status, row.approach_accuracy, row.approach_accuracy_at_worst) == ("ok", 1, 0.2)
    assert "did not aim at this decision" in printed


def test_verify_draws_more_approaches_until_it_is_decided(tmp_path, model):
    write_tracks(tmp_path / "data", [(label, [(label + 1) % 3, label]) for label in range(3)] * 50)
    rule = requirements(tmp_path, condition="jpeg_compression", at_least=0.9)
    (verdict,) = robustsign.verify(model, tmp_path / "data", rule, decision="last").verdicts()
    assert (verdict.outcome, verdict.n, len(verdict.figure.images)) == ("pass", 64, 128)
