"""Detectors on frames, from the command line, against answers that are worked out by hand."""

import json
import pickle
import shutil
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageChops
from torch import nn

import robustsign
from robustsign.core.errors import InputError
from robustsign.evaluation.executors.cluster import PortableModel
from robustsign.models.detectors.opening import with_classifier
from robustsign.results.false_alarms import FrameCounts
from tests.helpers import ColourModel, cli, figures, junit_cases, replayed, requirements, save_onnx
from tests.tiny_detectors import GREY, LEAST_CONTRAST, NAMES, SIDE, SIGN, Squares, save_detector, save_frames

RED, GREEN, BLUE = range(3)
FRAMES = [
    [(0, RED, 90, RED), (3, GREEN, 100, GREEN)],
    [(1, BLUE, 84, BLUE), (4, RED, 60, RED)],  # the second is too pale: missed
    [(2, GREEN, 95, BLUE)],  # misread, which is a false alarm too
    [(2, RED, 99, None)],  # a false alarm on a frame without signs
    [],
]
COUNTS = {"n": 5, "correct": 3, "missed": 1, "misread": 1, "false_alarms": 2, "frames": 5}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detectors")
    save_frames(folder / "frames", FRAMES)
    for layout in ("v5", "v8", "nms-free"):
        save_detector(folder / f"{layout}.onnx", Squares(layout))
    save_detector(folder / "one-class.onnx", Squares("one-class"), ["sign"])
    return folder


def attack(model, data, run, *flags, status=0):
    return cli("attack", "--model", model, "--data", data, "--run", run, *flags, status=status)


def clean_counts(model, data, **options):
    row = robustsign.evaluate(model, data, only="clean", **options).to_frame().iloc[0]
    return row[list(COUNTS)].to_dict()


@pytest.mark.parametrize("layout", ["v5", "v8", "nms-free"])
def test_each_layout_is_read_without_flags(files, layout):
    assert clean_counts(files / f"{layout}.onnx", files / "frames") == COUNTS


def test_average_precision_of_a_known_ranking(files, tmp_path):
    """Ranked: a sign, a false alarm, a sign. Precision is 1 up to half the recall, and 2/3 beyond."""
    data = save_frames(tmp_path, [[(0, RED, 100, RED)], [(0, RED, 95, None)], [(0, RED, 90, RED)]])
    table = robustsign.evaluate(files / "v8.onnx", data, only="clean").to_frame()
    assert table.ap50[0] == pytest.approx((51 + 50 * 2 / 3) / 101)


def test_the_threshold_and_the_size_of_the_frames(files, tmp_path):
    assert clean_counts(files / "v8.onnx", files / "frames", score=0.5)["correct"] == 2  # 84 scores 0.36
    assert clean_counts(files / "v8.onnx", save_frames(tmp_path, FRAMES[:1], scale=17))["correct"] == 2  # 3808×2176


def test_one_class_is_scored_on_any_sign_and_cannot_pass_a_confusion(files, tmp_path):
    required = requirements(tmp_path, condition="clean", read_as="red", at_most=0.99)
    printed = attack(
        files / "one-class.onnx", files / "frames", tmp_path, "--only=clean", "--require", required, status=3
    )
    assert figures(tmp_path).loc["clean", ["correct", "false_alarms"]].tolist() == [4, 1]
    assert "reads no sign" in printed


def test_a_classifier_reads_what_the_detector_finds(files, tmp_path):
    reader = save_onnx(ColourModel(), tmp_path / "reader.onnx", torch.zeros(1, 3, 8, 8))
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    flags = "--classifier", reader, "--classes", tmp_path / "names.txt", "--only=pgd_linf", "--eps=6/255"
    attack(files / "one-class.onnx", save_frames(tmp_path / "frames", FRAMES, scale=2), tmp_path / "run", *flags)
    found = figures(tmp_path / "run")
    assert found.loc["clean", ["correct", "missed", "misread"]].tolist() == [3, 1, 1]
    assert found.correct["pgd_linf"] == 1 and replayed(tmp_path / "run") == 4


def as_yolo(rows, folder):
    (folder / "classes.txt").write_text("\n".join(NAMES))
    for file, own in rows.groupby("file"):
        boxes = zip(map(NAMES.index, own.label), (own.left + 12) / SIDE, (own.top + 12) / 128, strict=True)
        lines = [f"{label} {x} {y} {SIGN / SIDE} {SIGN / 128}" for label, x, y in boxes]
        (folder / file).with_suffix(".txt").write_text("\n".join(lines))


def as_voc(rows, folder):
    for file, own in rows.groupby("file"):
        objects = "".join(
            f"<object><name>{r.label}</name><bndbox><xmin>{r.left}</xmin><ymin>{r.top}</ymin><xmax>{r.right}</xmax>"
            f"<ymax>{r.bottom}</ymax></bndbox></object>"
            for r in own.itertuples()
        )
        (folder / file).with_suffix(".xml").write_text(f"<annotation>{objects}</annotation>")


def as_coco(rows, folder):
    shutil.copy(folder / "f0.png", folder / "not-listed.png")  # whose signs must not count as false alarms
    content = {
        "images": [{"id": f"f{number}.png", "file_name": f"f{number}.png"} for number in range(len(FRAMES))],
        "categories": [{"id": name, "name": name} for name in NAMES],
        "annotations": [
            {"image_id": r.file, "category_id": r.label, "bbox": [r.left, r.top, SIGN, SIGN]} for r in rows.itertuples()
        ],
    }
    (folder / "boxes.json").write_text(json.dumps(content))


@pytest.mark.parametrize("write", [as_yolo, as_voc, as_coco])
def test_other_annotations_give_the_same_counts(files, tmp_path, write):
    table = save_frames(tmp_path, FRAMES) / "gt.txt"
    write(pd.read_csv(table, sep=";", names=["file", "left", "top", "right", "bottom", "label"]), tmp_path)
    table.unlink()
    assert clean_counts(files / "v8.onnx", tmp_path) == COUNTS


def test_only_the_test_splits_empty_frames_count(files, tmp_path):
    save_frames(tmp_path / "train", [[(0, BLUE, 91, BLUE)], [(1, RED, 99, None)]])
    save_frames(tmp_path / "test", FRAMES)
    assert clean_counts(files / "v8.onnx", tmp_path) == COUNTS


def test_a_table_with_one_box_a_photo_needs_no_flag(files, tmp_path):
    (save_frames(tmp_path, [[(0, RED, 90, RED)], [(0, GREEN, 90, GREEN)]]) / "gt.txt").unlink()
    rows = "file,label,xmin,ymin,xmax,ymax", "f0.png,red,16,48,40,72", "f1.png,green,116,48,140,72"
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert clean_counts(files / "v8.onnx", tmp_path)["correct"] == 1  # the second box is elsewhere


def test_noise_hides_exactly_the_signs_that_the_closed_form_says(files, tmp_path):
    contrasts = [83, 88, 89]  # noise of 4 levels takes 8 off
    data = save_frames(tmp_path / "frames", [[(2, RED, contrast, RED)] for contrast in contrasts])
    flags = "--only=linf_worst", "--eps=4/255", "--config", tmp_path / "short.toml"
    (tmp_path / "short.toml").write_text("[attack]\neffort = 0.1\npgd_steps = 20")
    attack(files / "nms-free.onnx", data, tmp_path / "run", *flags)
    row = figures(tmp_path / "run").loc["linf_worst"]
    assert (row.correct, row.missed, row.status) == (sum(c - 8 > LEAST_CONTRAST for c in contrasts), 2, "ok")
    assert replayed(tmp_path / "run") == 2
    saved = next((tmp_path / "run/examples").glob("*/linf_worst/*.png"))
    Image.open(saved).point(lambda level: level // 2).save(saved)
    assert "over its budget" in cli("replay", tmp_path / "run", status=4)


def test_a_sticker_is_scaled_to_the_sign_and_found_in_a_window(files, tmp_path):
    """A quarter of the side covers a sixteenth of the square, and so takes that share off its contrast."""
    data = save_frames(tmp_path / "frames", [[(0, RED, 85, RED)], [(4, RED, 87, RED)]], scale=3)
    attack(files / "v8.onnx", data, tmp_path, "--only=sticker", "--sticker-size=25%", "--sticker-positions=16")
    outcomes = pd.read_csv(tmp_path / "outcomes.csv").query("condition == 'sticker'")
    assert outcomes.correct.tolist() == [False, True] and outcomes.details.str.contains("window").all()
    hidden, clean = (Image.open(next(tmp_path.glob(f"examples/*/{kind}/0.png"))) for kind in ("sticker", "frames"))
    left, top, right, bottom = ImageChops.difference(hidden, clean).getbbox()
    assert (right - left, bottom - top) == (SIGN // 4,) * 2 and 16 <= left < right <= 16 + SIGN
    assert replayed(tmp_path) == 1


def test_a_system_of_two_stages_travels_to_a_cluster(files):
    system = robustsign.load_model(files / "v8.onnx", sign_outputs=[1, 2])
    system = with_classifier(system, robustsign.load_model(ColourModel(), image_size=8), 0.1)
    arrived = pickle.loads(pickle.dumps(PortableModel.of(system))).open("cpu")
    found = arrived.pipeline.find(np.array(Image.open(files / "frames/f0.png")))
    assert found.classes.tolist() == [GREEN] and found.boxes.tolist() == [[136, 48, 160, 72]]


def test_a_warp_takes_the_labelled_boxes_along(files, tmp_path):
    data = save_frames(tmp_path / "frames", [[(column, RED, 60, RED)] for column in range(3)])
    results = robustsign.evaluate(files / "v8.onnx", data, only="elastic_transform", severity=1)
    warped = [example for example in results.evidence.examples if example["condition"] != "clean"]
    for example in warped:
        is_red = np.array(Image.open(BytesIO(results.pictures[example["file"]])))[..., 0] > GREY + 30
        assert example["frame"]["boxes"][0] == pytest.approx(Image.fromarray(is_red).getbbox(), abs=1)
    assert len(warped) == 3 and any(abs(example["frame"]["boxes"][0][1] - 48) > 2 for example in warped)


def test_requirements_bound_misses_misreadings_and_false_alarms(files, tmp_path):
    data = save_frames(tmp_path / "frames", FRAMES * 6)
    limits = {"missed": (0.05, 0.6), "misread": (0.05, 0.6), "false_alarms": (0.1, 1.5)}
    entries = [
        {"name": f"{count} {limit}", "condition": "clean", "count": count, "at_most": limit}
        for count, both in limits.items()
        for limit in both
    ]
    entries.append(
        {
            "name": "hidden",
            "condition": "linf_worst",
            "severity": 20,
            "class": "blue",
            "count": "missed",
            "at_most": 0.5,
        }
    )
    flags = (
        "--model",
        files / "v8.onnx",
        "--data",
        data,
        "--run",
        tmp_path,
        "--require",
        requirements(tmp_path, *entries),
    )
    cli("verify", *flags, status=1)
    cases = junit_cases(tmp_path)
    assert [tag for tag, _ in cases.values()] == ["failure", "system-out"] * 3 + ["failure"]
    assert "Found 0.4 per frame" in cases["false_alarms 0.1"][1] and "signs (20.0%)" in cases["missed 0.05"][1]
    assert "signs (100%)" in cases["hidden"][1]  # the misread signs are hidden too
    page = (tmp_path / "report.html").read_text()
    assert all(f'id="{section}"' in page for section in ("detections", "sign_sizes", "frames"))
    cli("report", tmp_path, status=1)  # from the stored results alone
    assert junit_cases(tmp_path) == cases


def test_a_frame_is_run_once_for_all_its_signs_and_never_again(files, tmp_path, monkeypatch):
    from robustsign.attacks.detectors.detector import DetectorPipeline

    passes, detect = [], DetectorPipeline.detect
    monkeypatch.setattr(DetectorPipeline, "detect", lambda *given: passes.extend(given[1]) or detect(*given))
    data = save_frames(tmp_path / "frames", FRAMES)
    for _ in range(2):
        attack(files / "v8.onnx", data, tmp_path / "run", "--only=contrast")
    assert len(passes) == 2 * len(FRAMES)
    outcomes = pd.read_csv(tmp_path / "run/outcomes.csv").query("condition == 'clean'")
    assert outcomes.groupby(outcomes.file.str[:2]).group.nunique().tolist() == [1, 1, 1]
    shutil.copy(data / "f3.png", data / "f4.png")  # the data's digest does not know frames without signs
    attack(files / "v8.onnx", data, tmp_path / "run", "--only=contrast")
    assert int(figures(tmp_path / "run").false_alarms["clean"]) == 3
    shown = json.loads((tmp_path / "run/results.json").read_text())["false_alarms"]
    assert [alarm["photo"] for alarm in shown] == [
        "f3.png",
        "f4.png",
    ]  # the third is a misread sign


class Altered(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.inner, self.change = Squares(), change

    def forward(self, frames):
        return self.change(*self.inner(frames).split([2, 2, 3], 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xy, wh, scores: torch.cat([3 * xy, 3 * wh, scores], 1), "outside its frame"),
        (lambda xy, wh, scores: torch.cat([xy - wh / 2, xy + wh / 2, scores], 1), "has corners"),
        (lambda xy, wh, scores: torch.cat([xy, wh, scores.logit()], 1), "scores outside 0..1"),
        (lambda xy, wh, scores: torch.cat([xy, wh, scores, scores], 1), "does not fit"),
        (
            lambda xy, wh, scores: (torch.cat([xy, wh], 1).transpose(1, 2), scores.amax(1), scores.argmax(1)),
            "no known layout",
        ),
    ],
)
def test_a_doubtful_output_gets_an_error_and_no_figure(files, tmp_path, change, message):
    model = save_detector(tmp_path / "odd.onnx", Altered(change))
    assert message in " ".join(attack(model, files / "frames", tmp_path / "run", status=2).split())
    assert not (tmp_path / "run/results.csv").exists()


def test_what_does_not_suit_a_detector_is_refused_or_named(files, tmp_path):
    model, data = files / "v8.onnx", files / "frames"
    with pytest.raises(InputError, match="do not suit a detector here: sticker_certified, as PatchCleanser"):
        robustsign.evaluate(model, data, "certify")
    with pytest.raises(InputError, match="PatchCleanser wraps classifiers"):
        robustsign.load_model(f"{model}+patchcleanser")
    warnings = robustsign.evaluate(model, data, only="fog,sticker_certified").info["warnings"]
    assert "untested: sticker_certified" in str(warnings)
    with pytest.raises(InputError, match="sticker_3d needs street scenes"):
        robustsign.evaluate(model, data, only="fog,sticker_3d")
    with pytest.raises(InputError, match="in a run of its own"):
        robustsign.evaluate([model, ColourModel()], data, image_size=SIDE, classes=NAMES)
    with pytest.raises(InputError, match="count is for detectors"):
        required = requirements(tmp_path, condition="clean", count="missed", at_most=0.1)
        robustsign.evaluate(ColourModel(), data, image_size=8, classes=NAMES, require=required)


def test_torchvisions_detectors_are_read_as_they_answer(files):
    from torchvision.models.detection import RetinaNet
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    backbone = nn.Conv2d(3, 8, 16, 16)
    backbone.out_channels = 8
    network = RetinaNet(backbone, 4, 128, 224, anchor_generator=AnchorGenerator(((24,),), ((1.0,),))).eval()
    nn.init.normal_(network.head.classification_head.cls_logits.weight, std=3)
    nn.init.zeros_(network.head.classification_head.cls_logits.bias)
    model = robustsign.load_model(network, classes=NAMES, score=0.1)
    frame = np.array(Image.open(files / "frames/f0.png"))
    (own,), found = network([torch.tensor(frame).permute(2, 0, 1) / 255]), model.pipeline.find(frame)
    kept = ((own["scores"] >= 0.1) & (own["labels"] > 0)).nonzero()[:100, 0]
    assert len(kept) and torch.allclose(found.boxes, own["boxes"][kept], atol=1e-3)
    assert found.classes.tolist() == (own["labels"][kept] - 1).tolist()
    pixels = torch.rand(1, 3, 128, SIDE, requires_grad=True)
    (before_nms,) = model.pipeline.propose(pixels, model.pipeline.network.copy)
    assert len(before_nms.boxes) > len(model.pipeline.propose(pixels, model.pipeline.network.judge)[0].boxes)
    assert torch.autograd.grad(before_nms.scores.sum(), pixels)[0].any()


def test_the_interval_of_false_alarms_covers_the_truth_also_in_bursts():
    rng = np.random.default_rng(0)
    for mean, draw in (
        (0.2, lambda: rng.poisson(0.2, 100)),
        (0.3, lambda: rng.poisson(3, 100) * (rng.random(100) < 0.1)),
    ):
        intervals = [FrameCounts(draw().tolist(), list(range(100)), 0).interval() for _ in range(400)]
        assert np.mean([low <= mean <= high for low, high in intervals]) >= 0.95


def test_the_known_answers_on_gtsdb(real_data):
    if not (real_data / "GTSDB").exists():
        pytest.skip("the real data has no GTSDB/")
    # A right box lies on 116 signs of the first, and on one of them a wrong box scores higher.
    for name, found, false_alarms, ap50 in (("signs-43-v5", 115, 18, 0.872), ("signs-any-v8", 51, 29, 0.444)):
        results = robustsign.evaluate(real_data / f"detectors/{name}.onnx", real_data / "GTSDB", only="clean")
        row = results.to_frame().iloc[0]
        assert abs(row.correct - found) <= 2 and abs(row.false_alarms - false_alarms) <= 2
        assert row.ap50 == pytest.approx(ap50, abs=0.02)
