"""Third-party GTSRB models, whose figures other tools have established."""

import pytest

from tests.helpers import cli, figures


@pytest.fixture
def attack(real_data, tmp_path):
    def run(model, *flags, kind="onnx"):
        data = real_data / "GTSRB/Final_Test"
        printed = cli(
            "attack", "--model", real_data / f"models/{model}.{kind}", "--data", data, "--run", tmp_path, *flags
        )
        return figures(tmp_path), printed

    return run


@pytest.mark.parametrize(("fill", "count"), [("black", 18), ("white", 9), ("black,white", 3)])
def test_clean_and_sticker_counts(attack, fill, count):
    table, _ = attack("plain-32", "--first", 200, "--only", "sticker", "--sticker-fill", fill)
    assert table.correct.to_dict() == {"clean": 150, "sticker": count}


def test_wrong_preprocessing(attack):
    assert attack("plain-32", "--first", 200, "--only", "clean", "--input-range", 255)[0].correct.clean == 145
    table, printed = attack("plain-32", "--first", 200, "--only", "clean", "--bgr")
    assert table.correct.clean == 32 and "without --bgr" in printed


@pytest.mark.parametrize(("eps", "most"), [("1/255", 125), ("2/255", 94), ("8/255", 17)])
def test_the_cascade_is_as_strong_as_other_tools(attack, eps, most):
    table, _ = attack("plain-32", "--first", 200, "--suite", "pgd", "--eps", eps)
    assert most - 5 <= table.correct.linf_worst <= most and table.status.linf_worst == "ok"


def test_the_binarized_model_is_not_called_robust(attack):
    table, _ = attack("binarized-30", "--first", 100, "--suite", "pgd", "--input-range", 255, "--resize", "bicubic")
    assert table.correct.clean == 73 and table.correct.linf_worst <= 4
    assert table.status.to_dict() == {"clean": "ok", "pgd_linf": "unreliable", "linf_worst": "ok"}


def test_a_quantised_model_as_tflite_and_as_onnx(attack):
    pytest.importorskip("ai_edge_litert", reason="the extra tflite is not installed")
    for kind in ("tflite", "onnx"):
        flags = "--resize", "bicubic", "--bgr"
        assert attack("int8-bgr", "--first", 300, "--only", "clean", *flags, kind=kind)[0].correct.clean == 287
        table, _ = attack("int8-bgr", "--first", 12, "--only", "linf_worst", *flags, kind=kind)
        assert table.correct.linf_worst <= 1 and table.status.linf_worst == "ok"
