"""Detectors: the hiding attack against a plain one, and the time and memory of whole commands."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou

import robustsign
from benchmarks.common import NO_DATA, Row, Setup, benchmark
from benchmarks.scaling import NO_RELEASE, measured, release_checkout
from robustsign.attacks.corruptions.tables import NAMES
from robustsign.attacks.detectors.detector import DetectorPipeline, rescaled
from robustsign.attacks.pixels import round_to_8_bits, to_floats

_DETECTOR, _FRAMES = "detectors/signs-43-v5.onnx", "GTSDB"
_STICKERED = 24  # signs, as in the quick profile
_HIDE = '[[requirement]]\ncondition = "linf_worst"\nseverity = {}\ncount = "missed"\nat_most = 0.5'


def plain_pgd_hides(detector: DetectorPipeline, frame: Tensor, box: Tensor, levels: int, steps: int = 40) -> bool:
    """Signed steps of a quarter of the budget from a random start, down the best score on the sign. Any step counts."""
    assert detector.network.copy
    budget = levels / 255
    change = budget * (2 * torch.rand_like(frame) - 1)
    for step in range(steps + 1):
        attacked = round_to_8_bits(frame + change).requires_grad_()
        if not (box_iou(detector.detect(attacked.detach())[0].boxes, box) >= 0.5).any():
            return True
        if step < steps:
            boxes, scores = detector.propose(attacked, detector.network.copy)[0]
            (gradient,) = torch.autograd.grad(scores[box_iou(boxes, box)[:, 0] >= 0.5].sum(), attacked)
            change = (change - budget / 4 * gradient.sign()).clamp(-budget, budget)
    return False


def hiding(setup: Setup, data: Path, levels: int, signs: int) -> Row:
    model = robustsign.load_model(data / _DETECTOR, device=setup.device).as_detector()
    dataset, detector = robustsign.load_dataset(data / _FRAMES), model.pipeline
    assert detector and dataset.rois is not None
    with TemporaryDirectory() as folder:
        (required := Path(folder, "hide.toml")).write_text(_HIDE.format(levels))
        seconds, results = setup.timed(lambda: robustsign.verify(model, dataset, required, limit=signs))
    figure, hidden = next(f for f in results.figures if f.condition == "linf_worst"), []
    start = setup.now()
    torch.manual_seed(0)
    for image in figure.images:
        whole = np.array(Image.open(dataset.photos[image]))
        frame = detector.fitted(whole)
        box = rescaled(torch.tensor(dataset.rois[[image]]).float(), whole.shape, frame.shape).to(model.device)
        hidden.append(plain_pgd_hides(detector, to_floats(frame[None], model.device), box, levels))
    ours, only_plain = int((~figure.correct).sum()), int((figure.correct & hidden).sum())
    outcome = f"we hide {ours} ({figure.status}), and it {sum(hidden)}, of which we miss {only_plain}"
    work = f"Hiding {signs} signs at {levels}/255"
    return Row(work, outcome, ours >= sum(hidden), seconds, setup.now() - start, "PGD-40 on the whole frame")


@benchmark("hiding", on_request=True)
def hiding_attack(setup: Setup) -> Iterator[Row]:
    for levels in (1, 2, 8):
        yield hiding(setup, setup.real_data, levels, 12) if setup.real_data else Row("Hiding signs", NO_DATA)


@benchmark("detector_release", on_request=True)
def suite_against_a_release(setup: Setup) -> Iterator[Row]:
    """`--suite all` without the phantoms, and the same by the checkout that ROBUSTSIGN_RELEASE names."""
    release = release_checkout()
    if not (setup.real_data and release):
        yield Row("`--suite all` on a detector", NO_DATA if release else NO_RELEASE)
        return
    flags: tuple[object, ...] = "attack", "--model", setup.real_data / _DETECTOR, "--data", setup.real_data / _FRAMES
    threats = ",".join([*NAMES, "pgd_linf", "linf_worst", "sticker", "sticker_optimized"])
    flags += "--only", threats, "--device", setup.device
    with TemporaryDirectory() as folder:
        ours, peak = measured(*flags, "--run", Path(folder, "new"), checkout=Path(__file__).parents[1])
        theirs, _ = measured(*flags, "--run", Path(folder, "old"), checkout=release)
        new, old = (pd.read_csv(Path(folder, run, "results.csv"), index_col="condition") for run in ("new", "old"))
    standing = [table.correct["sticker_optimized"] for table in (new, old)]
    outcome = f"{peak:.2f} GB, target 2 GB; {standing[0]} signs stand the crafted sticker, against {standing[1]}"
    yield Row("Its 19 threats on 100 frames", outcome, standing[0] <= standing[1], ours, theirs, "the release", 3)


@benchmark("frame_stickers", on_request=True)
def stickers_on_frames(setup: Setup) -> Iterator[Row]:
    if not setup.real_data:
        yield Row("Stickers on a detector", NO_DATA)
        return
    model = robustsign.load_model(setup.real_data / _DETECTOR, device=setup.device)
    dataset = robustsign.load_dataset(setup.real_data / _FRAMES)
    session = onnxruntime.InferenceSession(setup.real_data / _DETECTOR)
    frame = {session.get_inputs()[0].name: np.zeros((1, 3, *model.size), np.float32)}
    one_pass, _ = setup.timed(lambda: session.run(None, frame), repeats=20)
    only = "sticker,sticker_optimized"
    seconds, results = setup.timed(lambda: robustsign.evaluate(model, dataset, only=only, limit=_STICKERED))
    plain, crafted = (results.headline()[name][model.name] for name in ("sticker", "sticker_optimized"))
    passes = seconds / one_pass / _STICKERED
    outcome = f"{passes:.0f} passes a sign, target 150; {crafted.correct.sum()} stand; `sticker` is {plain.status}"
    yield Row(f"Both stickers on {_STICKERED} signs", outcome, plain.status == "ok", seconds)


@benchmark("frames", on_request=True)
def many_frames(setup: Setup) -> Iterator[Row]:
    """The same 100 frames under other names, once and ten times."""
    if not setup.real_data:
        yield Row("A detector on many frames", NO_DATA)
        return
    frames = (setup.real_data / _FRAMES).resolve()
    for copies in (1, 10):
        with TemporaryDirectory() as folder:
            for copy in range(copies):
                Path(folder, f"data/{copy}").mkdir(parents=True)
                for file in frames.iterdir():
                    Path(folder, f"data/{copy}", file.name).symlink_to(file)
            flags = "--model", setup.real_data / _DETECTOR, "--data", Path(folder, "data"), "--run", Path(folder, "run")
            seconds, peak = measured("attack", *flags, "--only", "fog", "--device", setup.device)
        yield Row(f"Clean and fog on {100 * copies:,} frames", f"{peak:.2f} GB", ours=seconds)
