"""A stand-in for a model, whose adversarial examples may carry over: the user's, or one trained on the spot."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.detectors.boxes import whole_pixels
from robustsign.attacks.detectors.detector import DetectorPipeline
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.gradients.differences import has_usable_gradient
from robustsign.attacks.lineup import resampled
from robustsign.attacks.pixels import round_to_8_bits, to_floats
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Scorer, decide
from robustsign.attacks.trial import Trial
from robustsign.classifiers.cnn import WORKING_SIZE, plain_cnn
from robustsign.config.training import Schedule
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError
from robustsign.data.dataset import Dataset
from robustsign.data.samples.sampling import stratified_order
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.evaluation.trials import Helper
from robustsign.models.model import Detector
from robustsign.threats.corruptions import CLEAN
from robustsign.training.loop import Objective, train

_IMAGES = 1024
STAND_IN_QUERIES = 2 * _IMAGES  # each clean and noisy
_SIGNS_IN_FRAMES = 128
_SIZE = WORKING_SIZE, WORKING_SIZE
_MARGIN = 0.1  # around a sign's box, as in GTSRB
_PROBE_IMAGES = 4
_SCHEDULE = Schedule(steps=400, learning_rate=5e-3)


class _Imitation(Objective):
    def __init__(self, network: nn.Module, images: Tensor, answers: Tensor) -> None:
        super().__init__()
        self.network = network
        self.images = images
        self.answers = answers

    def loss(self, done: float) -> Tensor:
        rows = torch.randint(len(self.images), (_SCHEDULE.batch_size,), device=self.images.device)
        return functional.cross_entropy(self.network(self.images[rows]), self.answers[rows])


def is_needed(subject: Subject, dataset: Dataset) -> bool:
    """Return whether the model has no usable gradient, even after repair, on most of the data's first images."""
    model = subject.model.as_classifier()
    ids = dataset.indices("test")[:_PROBE_IMAGES].tolist()
    if not model.has_gradients:
        return True
    images = to_floats(dataset.pixels(ids, model.size, model.framing), model.device)
    with torch.random.fork_rng([]), torch.no_grad():
        answers = decide(model.target.judge(images)).clamp(min=0)
        usable = has_usable_gradient(Trial(model.target, Batch(images, answers, ids), LinfBudget(0)))
    return 2 * int(usable.sum()) <= len(ids)


def imitate(subject: Subject, source: SignSource) -> Helper:
    """Train a stand-in on the model's answers, never the labels: on training images, or else on the test images."""
    model = subject.model
    dataset = source.dataset
    pool = dataset.indices("train")
    chosen = stratified_order(dataset, pool if len(pool) else dataset.indices("test"), source.seed)
    seed_torch(source.seed, "imitation")
    answered = _boxes_found(subject, source, chosen) if source.on_frames else _crops_read(subject, dataset, chosen)
    with torch.no_grad():
        images, answers = map(torch.cat, zip(*answered, strict=True))
    network = plain_cnn(model.outputs + source.on_frames, 8).to(model.device)
    train(f"a stand-in for {model.name}", _Imitation(network, images, answers), _SCHEDULE, source.seed)
    network.requires_grad_(False)
    return partial(_of_crop, lambda images: network.to(images.device)(resampled(images, _SIZE)))


def _crops_read(subject: Subject, dataset: Dataset, chosen: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    model = subject.model.as_classifier()
    for start in range(0, min(len(chosen), _IMAGES), 32):
        clean = to_floats(dataset.pixels(chosen[start : start + 32], model.size, model.framing), model.device)
        for images in (clean, _noisy(clean)):
            yield resampled(images, _SIZE), decide(model.target.judge(images)).clamp(min=0)


def _boxes_found(subject: Subject, source: SignSource, chosen: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the crop of each sign with the detector's answer, which may be that it missed the sign."""
    reader = Reader(subject.model, subject.outputs)
    for image in chosen[:_SIGNS_IN_FRAMES].tolist():
        (sign,) = source.load(subject, [image]).signs(CLEAN, reader)
        for frame in (sign.batch.images, _noisy(sign.batch.images)):
            yield resampled(_crop_in(frame, sign), _SIZE), decide(sign.target.judge(frame)).clamp(min=0)


def _noisy(images: Tensor) -> Tensor:
    return round_to_8_bits(images + 8 / 255 * torch.randn_like(images))


def borrow(helper: Subject, subject: Subject) -> Helper:
    """Return another model, with its scores in the order of the subject's outputs.

    It holds plain values, so that it can be sent to a cluster without the models around them.
    """
    model = helper.model
    if not model.has_gradients:
        raise InputError(f"--surrogate {model.name} has no gradients, so nothing can be transferred from it.")
    shared = (helper.outputs >= 0) & (subject.outputs >= 0)
    ours = subject.outputs[shared].tolist()
    theirs = helper.outputs[shared].tolist()
    outputs = subject.model.outputs + isinstance(subject.model, Detector)  # a detector's last is for a missed sign
    if isinstance(model, Detector):
        in_order = partial(_in_order, outputs, [*ours, subject.model.outputs], [*theirs, model.outputs])
        return partial(_of_frame, model.pipeline.as_its_copy(), in_order)
    scorer = model.as_classifier().target.surrogates[0]
    size = model.size
    device = model.device

    def score(images: Tensor) -> Tensor:
        return _in_order(outputs, ours, theirs, scorer(resampled(images, size).to(device)).to(images.device))

    return partial(_of_crop, score)


def _in_order(outputs: int, ours: list[int], theirs: list[int], scores: Tensor) -> Tensor:
    reordered = scores.new_full((len(scores), outputs), -1e9)
    reordered[:, ours] = scores[:, theirs]
    return reordered


def _of_crop(classifier: Scorer, sign: Sign) -> Scorer:
    if not sign.is_in_frame:
        return classifier
    return lambda images: classifier(_crop_in(sign.pasted(images), sign))


def _crop_in(frames: Tensor, sign: Sign) -> Tensor:
    border = _MARGIN * (sign.box[2:] - sign.box[:2])
    return frames[..., *whole_pixels(sign.box + torch.cat([-border, border]), (frames.shape[2], frames.shape[3]))]


def _of_frame(detector: DetectorPipeline, in_order: Callable[[Tensor], Tensor], sign: Sign) -> Scorer:
    assert isinstance(sign, SignInFrame)
    scorer = replace(sign, detector=detector, condition=None, moved=None).target.surrogates[0]
    return lambda images: in_order(scorer(images))
