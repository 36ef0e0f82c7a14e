"""The threats that a frame has a form of its own for, and the windows on which attacks search."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import robustsign
from robustsign.attacks.budgets import StickerBudget
from robustsign.attacks.detectors.boxes import LabelledBoxes
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.goals import ANY_WRONG
from robustsign.attacks.road.camera_move import CameraMove
from tests.helpers import ColourModel, cli, replayed, save_onnx
from tests.tiny_detectors import NAMES, SIDE, Squares, save_detector, save_frames

OPTIONS = {"classes": NAMES, "image_size": SIDE, "device": "cpu"}


class Blob(torch.nn.Module):
    """Finds the one bright patch of a frame exactly, wherever it is."""

    def __init__(self, lowest=SIDE):
        super().__init__()
        self.lowest = lowest  # row at which it sees one

    def forward(self, frames):
        bright = (frames.amax(1) - frames.amin(1) > 0.25).float()
        places = torch.arange(frames.shape[2]) + 0.5
        area = bright.sum((1, 2)).clamp(min=1)
        x, y = ((bright * along).sum((1, 2)) / area for along in (places, places[:, None]))
        colours = (frames * bright[:, None]).sum((2, 3)) / area[:, None]
        scores = functional.one_hot(colours.argmax(1), 3) * 0.9 * (area > 9)[:, None] * (y < self.lowest)[:, None]
        best = torch.cat([torch.stack([x, y, area.sqrt(), area.sqrt()], 1), scores], 1)
        return functional.pad(best[..., None], (0, 83))


@pytest.mark.parametrize("seed", range(4))
def test_the_boxes_follow_the_camera_and_the_sign_stays_in_view(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(12, 148), rng.uniform(12, 78)
    rows, columns = torch.meshgrid(torch.arange(90) + 0.5, torch.arange(160) + 0.5, indexing="ij")
    frame = ((columns - x).hypot(rows - y) < 8).float().expand(1, 3, -1, -1)
    move = CameraMove(box=(x - 8, y - 8, x + 8, y + 8))
    parameters = torch.tensor(rng.uniform(-1, 1, (12, 4)), dtype=torch.float32).sign()
    boxes = move.moved(torch.tensor([move.box], dtype=torch.float32), parameters, (90, 160))[:, 0]
    for moved, box in zip(move(frame, parameters), boxes, strict=True):
        places = (moved[0] > 0.5).nonzero().flip(1)
        assert (torch.cat([places.amin(0), places.amax(0) + 1]) - box).abs().max() < 1.2
    assert boxes.min() > -1e-3 and (boxes[:, 2:] < torch.tensor([160.001, 90.001])).all()


def test_geometry_breaks_only_a_detector_that_depends_on_where_a_sign_is(tmp_path):
    data = save_frames(tmp_path / "data", [[(0, 0, 130, 0)], [(4, 1, 130, 1)]])
    (tmp_path / "blob.py").write_text(f"from {__name__} import Blob\ndef load(): return Blob(lowest=114)")
    assert robustsign.evaluate(Blob(), data, only="geometry", effort=0.1, **OPTIONS).figures[-1].correct.all()
    results = robustsign.evaluate(f"{tmp_path}/blob.py:load", data, only="geometry", effort=0.1, **OPTIONS)
    assert results.figures[0].correct.all() and not results.figures[-1].correct.any()
    results.save(tmp_path / "run")
    assert replayed(tmp_path / "run", "--trust") == 2


@pytest.mark.parametrize("surrogate", ["a classifier", "none"])
def test_noise_carries_over_to_a_detector_from_a_model_of_crops(tmp_path, surrogate):
    squares = [(0, colour, contrast, colour) for colour in range(3) for contrast in (60, 84) for _ in range(3)]
    data = save_frames(tmp_path / "data", [[square] for square in squares])
    # Each square comes in three shades, or a stand-in could learn its brightness in place of its contrast.
    for number in range(len(squares)):
        pixels = np.array(Image.open(data / f"f{number}.png"))
        pixels[48:72, 16:40] -= 40 * (number % 3)
        Image.fromarray(pixels).save(data / f"f{number}.png")
    options = {"surrogate": save_onnx(ColourModel(), tmp_path / "m.onnx", torch.zeros(1, 3, 8, 8))}
    model = robustsign.load_model(Squares(), **OPTIONS)
    results = robustsign.evaluate(
        model if surrogate == "none" else save_detector(tmp_path / "d.onnx", Squares()),
        data,
        only="pgd_transfer",
        pgd_steps=10,
        eps=24 / 255,
        **({} if surrogate == "none" else options | {"classes": NAMES}),
    )
    clean, transferred = (results.headline()[name][results.models[0]] for name in ("clean", "pgd_transfer"))
    assert clean.correct.sum() == 9 and transferred.correct.sum() <= 6


def test_a_sticker_in_3d_is_searched_and_judged_on_a_detector(tmp_path):
    class DislikesBlack(torch.nn.Module):
        """Takes the whole picture for a sign, unless a part of its middle is very dark."""

        def forward(self, frames):
            darkest = -functional.max_pool2d(-frames[..., 8:24, 8:24].mean(1), 3, 1).flatten(1).amax(1, True)
            score = (20 * (darkest - 0.1)).sigmoid()
            return functional.pad(torch.cat([0 * score + torch.tensor([16, 16, 24, 24]), score], 1)[..., None], (0, 20))

    (tmp_path / "c.toml").write_text("render = { size = 32, train_scenes = 1, val_scenes = 0, test_scenes = 1 }")
    cli("render", "--run", tmp_path, "--config", tmp_path / "c.toml", "--workers", 1)
    options = {"image_size": 32, "detector_layout": "YOLOv8", "sticker_cm": 40, "effort": 0.1, "device": "cpu"}
    results = robustsign.evaluate(DislikesBlack(), tmp_path, only="sticker_3d", limit=3, **options)
    clean, stickered, _ = results.figures
    assert stickered.correct.sum() < clean.correct.sum() and results.evidence.stickers_3d


def sign_for(model, **options):
    detector = robustsign.load_model(model, device="cpu", **options).pipeline
    frame = torch.full((1, 3, 320, 480), 114 / 255)
    frame[0, 0, 144:168, 208:232] = 1
    boxes = LabelledBoxes(torch.tensor([[208.0, 144, 232, 168]]), torch.tensor([0]))
    return SignInFrame.of(detector, frame, boxes, 0, is_box=True)


def test_a_torchvision_detector_gets_a_window_at_the_scale_of_its_frame():
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 32, 8, 8)
    backbone.out_channels = 32
    sizes = []
    backbone.register_forward_hook(lambda _, inputs, output: sizes.append(tuple(inputs[0].shape[2:])))
    model = FCOS(backbone, 2, min_size=640, max_size=2000, anchor_generator=AnchorGenerator(((8,),), ((1.0,),))).eval()
    sign = sign_for(model, classes=["sign"])
    window = next(sign._windows())
    window.target.judge(sign.batch.images)
    assert window.side == 128 and sizes[-1] == (128, 128)  # the sign is 48 px there
    sign.target.judge(sign.batch.images)
    assert sizes[-1] == (640, 960)


def test_a_window_that_misleads_gives_way_to_the_whole_frame(tmp_path):
    sign = sign_for(save_detector(tmp_path / "d.onnx", Squares()))
    sign = replace(sign, frame=sign.frame[..., 96:224, 144:368], corner=(48, 64))
    sign = replace(sign, labelled=replace(sign.labelled, boxes=torch.tensor([[64.0, 48, 88, 72]])))

    def fooled_by_any_change(side):
        network = sign.detector.smaller(side)
        return replace(network, judge=lambda frames: network.judge(frames * (frames.min() > 0)))

    trial = replace(sign, detector=replace(sign.detector, smaller=fooled_by_any_change)).trial(
        StickerBudget(1), ANY_WRONG
    )
    targets = []

    def search(current):
        targets.append(current.target)
        images = current.batch.images.clone()
        images[..., 0, 0] = 0
        current.submit(torch.tensor([0]), images, "sticker")

    trial.run(search)
    assert len(targets) == 2 and targets[0] is not targets[1]
    assert trial.stands(0) and "only_window_fooled" not in trial.details(0)


def test_attacked_frames_are_let_go_without_waiting_for_the_garbage_collector(tmp_path):
    data = save_frames(tmp_path / "data", [[(0, 0, 130, 0)], [(4, 1, 130, 1)], [(1, 2, 130, 2)]])
    gc.collect()
    gc.disable()
    try:
        robustsign.evaluate(Blob(), data, only="sticker", **OPTIONS)
        kept = [one for one in gc.get_objects() if type(one) is SignInFrame]
    finally:
        gc.enable()
    assert not kept
