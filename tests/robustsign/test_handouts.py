"""A rig that only looks at pictures."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.helpers import PrefersRed, class_folders, cli, figures, junit_cases, requirements, save_onnx

NAMES = ("blue sign", "green", "red")
THREATS = "--only", "fog,snow,night,sticker"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("data"), NAMES, each=12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_onnx(PrefersRed(), tmp_path_factory.mktemp("model") / "m.onnx", torch.zeros(1, 3, 12, 12))


def answered(folder, model):
    table = pd.read_csv(folder / "answers.csv")
    session = onnxruntime.InferenceSession(model)
    pictures = (np.asarray(Image.open(folder / file), np.float32).transpose(2, 0, 1)[None] / 255 for file in table.file)
    return table.assign(answer=[session.run(None, {session.get_inputs()[0].name: one})[0].argmax() for one in pictures])


@pytest.fixture
def table(data, model, tmp_path):
    printed = cli(
        "handout", "--data", data, "--image-size", 12, *THREATS, "--run", tmp_path / "run", "-o", tmp_path / "out"
    )
    assert "Left out, as an attack must ask about pictures of its own: sticker" in printed
    return answered(tmp_path / "out", model)


def grade(table, tmp_path, *flags, command="attack", status=0):
    (tmp_path / "filled.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
    return cli(command, "--run", tmp_path / "run", "--answers", tmp_path / "filled.csv", *flags, status=status)


def test_it_gives_the_counts_of_the_file_however_the_table_was_saved(data, model, table, tmp_path):
    cli("attack", "--model", model, "--data", data, "--only", "fog,snow,night", "--run", tmp_path / "file")
    expected = figures(tmp_path / "file")[["n", "correct", "ci_low", "legible"]]
    assert expected.correct.nunique() > 1
    assert "steady on all 8" in grade(table, tmp_path) + (tmp_path / "run/report.md").read_text()
    assert figures(tmp_path / "run")[expected.columns].equals(expected)
    edited = table.sample(frac=1, random_state=0).assign(file=lambda rows: rows.file.str.replace("/", "\\").str.upper())
    edited["answer"] = [f"{one}.0" if row % 2 else NAMES[one].title() for row, one in enumerate(edited.answer)]
    text = edited.assign(note="x")[["note", "answer", "file"]].rename(columns=str.title).to_csv(sep=";", index=False)
    grade(f"\ufeffRig 7\n;;\n{text};;\n", tmp_path, "--data", data, *THREATS)
    assert figures(tmp_path / "run")[expected.columns].equals(expected)


def test_nothing_in_the_folder_tells_a_class_or_a_condition_and_answers_survive(data, table, tmp_path):
    pictures = list((tmp_path / "out/pictures").iterdir())
    assert len(pictures) == 4 * 36 + 8 and len({path.stat().st_mtime for path in pictures}) == 1
    assert (
        table.file.str.fullmatch(r"pictures/h[0-9a-f]{6}-[0-9a-f]{16}\.png").all()
        and table.file.is_monotonic_increasing
    )
    table.to_csv(tmp_path / "out/answers.csv", index=False)
    content = pictures[0].read_bytes()
    pictures[0].unlink()
    command = "handout", "--data", data, "--image-size", 12, "--run", tmp_path / "run", "-o", tmp_path / "out"
    cli(*command, *THREATS)
    assert pictures[0].read_bytes() == content and pd.read_csv(tmp_path / "out/answers.csv").equals(table)
    assert "holds other files" in cli(*command, "--only", "fog", status=2)


def test_a_missing_answer_is_wrong_and_passes_nothing(table, tmp_path):
    lines = {"condition": "clean", "at_least": 0.1}, {"condition": "clean", "read_as": "green", "at_most": 0.9}
    wanted = "--require", requirements(tmp_path, *lines)
    grade(table, tmp_path, *wanted, command="verify")
    whole = figures(tmp_path / "run").correct
    half = table.iloc[::2].astype({"answer": str}).assign(answer=lambda rows: ["", *rows.answer[1:]])
    assert "has no answer for" in grade(half, tmp_path, *wanted, command="verify", status=3)
    assert (figures(tmp_path / "run").correct < whole).all()


def test_a_rig_that_reads_nothing_or_changes_its_mind(table, tmp_path):
    grade(table.assign(answer="None"), tmp_path)
    assert not figures(tmp_path / "run").correct.any()
    assert "not steady" in grade(table.assign(answer=np.random.default_rng(0).integers(0, 3, len(table))), tmp_path)


def test_what_does_not_belong_is_named(data, model, table, tmp_path):
    text = table.to_csv(index=False)
    assert "no picture extra.png" in grade(f"{text}extra.png,1\n", tmp_path, status=2)
    assert "two answers" in grade(f"{text}{table.file[0]},{(table.answer[0] + 1) % 3}\n", tmp_path, status=2)
    assert "line 2: purple is no class" in grade(table.assign(answer="purple"), tmp_path, status=2)
    assert "no answer yet" in grade(table.assign(answer=""), tmp_path, status=2)
    assert "another --only" in grade(table, tmp_path, "--only", "fog", status=2)
    other_data = class_folders(tmp_path / "other", NAMES, each=12)
    assert "not the data" in grade(table, tmp_path, "--data", other_data, status=2)
    cli("handout", "--data", data, "--image-size", 12, *THREATS, "--run", tmp_path / "second", "-o", tmp_path / "o2")
    assert "another handout" in grade(answered(tmp_path / "o2", model), tmp_path, status=2)


def test_requirements_choose_the_pictures_and_keep_their_ids(data, model, tmp_path):
    lines = [
        {"id": "SR-1", "hazard": "H<3>", "condition": "fog", "severity": 1, "class": "blue sign", "at_least": 0.5},
        {"id": 2, "condition": "linf_worst", "at_least": 0.1},
    ]
    wanted = requirements(tmp_path, *lines)
    cli(
        "handout",
        "--data",
        data,
        "--image-size",
        12,
        "--require",
        wanted,
        "--run",
        tmp_path / "run",
        "-o",
        tmp_path / "out",
    )
    wanted.unlink()
    printed = grade(answered(tmp_path / "out", model), tmp_path, command="verify", status=3)
    assert [tag for tag, _ in junit_cases(tmp_path / "run").values()] == ["system-out", "error"]
    for text in (
        printed,
        *((tmp_path / "run" / name).read_text() for name in ("report.html", "report.md", "junit.xml")),
    ):
        assert "SR-1" in text and "hazard: H" in text and (text is printed or "H<3>" not in text)
    repeated = requirements(tmp_path, lines[0], lines[1] | {"id": "sr-1"})
    assert "line 9: an earlier" in cli(
        "verify", "--model", model, "--data", data, "--require", repeated, "--run", tmp_path / "v", status=2
    )
