"""Opens a user's detector alone, or with a classifier that reads what it finds."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.detectors.boxes import GRADING_REVISION
from robustsign.attacks.detectors.detector import RESIZINGS, DetectorPipeline, SecondStage, Size
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.config.model import ModelSettings
from robustsign.core import storage
from robustsign.core.errors import InputError, ModelError, ServerError, first_line
from robustsign.core.extras import opencv
from robustsign.core.precision import torch_settings_kept
from robustsign.core.text import name_key
from robustsign.data import gtsrb
from robustsign.data.classes import class_index, read_classes
from robustsign.data.dataset import Dataset
from robustsign.models.card import Card, DetectorFacts
from robustsign.models.detectors.choosing import choose_layout, try_layouts
from robustsign.models.detectors.decoding import Decoded, run_batch, smaller_networks, with_gradients
from robustsign.models.detectors.layout import DetectorLayout, ProbedDetector, known_layouts
from robustsign.models.formats.adapters import probe_images
from robustsign.models.formats.preprocessing import Preprocessing
from robustsign.models.formats.supplied import Supplied
from robustsign.models.model import Classifier, Detector, Model

log = logging.getLogger(__name__)
USUAL_SIZE = (640, 640)
_OF_COCO = {"person", "car", "stop_sign"}
_LEAST_SCORE = 0.001  # that any figure asks for
_SURE = 0.9  # as a score
_OF_A_CLASSIFIER = (
    "source",
    "format",
    "sha256",
    "files",
    "server",
    "preprocessing",
    "output",
    "outputs",
    "patch_cleanser",
)


def probed_detector(
    supplied: Supplied, preprocessing: Preprocessing, size: Size, device: torch.device
) -> ProbedDetector:
    """Return the model with its outputs for one probe image, which it is run on once they are asked for."""

    @cache
    @torch.no_grad()
    def run_on_probe() -> Any:
        inputs = preprocessing(probe_images(size)[:1].to(device))
        try:
            with torch_settings_kept(), torch.random.fork_rng([]):
                return run_batch(supplied.network, inputs.unbind(), supplied.fixed_batch)
        except ServerError:
            raise
        except Exception as error:  # a user's code may raise anything
            raise ModelError(
                f"{supplied.name} failed on a frame of {size[0]}x{size[1]} ({first_line(error)}). "
                "Check --image-size and --layout."
            ) from error

    return ProbedDetector(supplied, size, run_on_probe)


def is_detector(probed: ProbedDetector) -> bool:
    if any(layout.knows(probed.supplied.network) for layout in known_layouts()):
        return True
    if probed.supplied.metadata.get("task") == "detect":
        return True
    try:
        if _has_table_of_boxes(probed):
            return True
        if probed.only_table:  # then it is a classifier's N×1×classes, which a layout might claim
            return False
        readable, refusals = try_layouts(probed)
        return bool(readable or refusals)
    except Exception:  # a user's code may raise anything, and opening it as a classifier says what
        return False


def _has_table_of_boxes(probed: ProbedDetector) -> bool:
    """Return whether the outputs are shaped as a detector's, and not as a classifier's with features beside them."""
    shapes = [tuple(output.shape[1:]) for output in probed.tensors.values()]
    tables = [shape for shape in shapes if len(shape) == 2 and 1 not in shape]
    rows = [shape for shape in shapes if sum(side != 1 for side in shape) <= 1]
    has_corners_apart = any(width == 4 and (count,) in rows for count, width in tables)
    return has_corners_apart or (bool(tables) and not rows)


def find_layout(
    probed: ProbedDetector, settings: ModelSettings, dataset: Dataset | None
) -> tuple[DetectorLayout, bool]:
    """Return the layout, and whether it was guessed."""
    names = _stated_names(probed.supplied, settings)
    probed = replace(probed, class_names=names, classes_in_data=_classes_in(dataset))
    return choose_layout(probed, settings.detector_layout)


def open_detector(
    supplied: Supplied,
    layout: DetectorLayout,
    is_guess: bool,
    settings: ModelSettings,
    preprocessing: Preprocessing,
    size: Size,
    device: torch.device,
) -> Detector:
    """Return the detector as a model. The caller adds the settings to its card and its digest."""
    if settings.fit == "center" or settings.center_share < 1 or settings.resize not in RESIZINGS:
        raise InputError(
            f"{supplied.name} is a detector, which takes whole frames: --fit letterbox or stretch, "
            f"and --resize {', '.join(RESIZINGS)}."
        )
    if settings.resize == "area":
        opencv("--resize area")
    if is_guess:
        supplied.notes.append(
            f"does not state its layout. {layout.name} was guessed, as no other fits, and it gets "
            f"{_input_in_words(layout, settings, preprocessing)}. If that is wrong, pass --detector-layout."
        )
    score = _threshold(supplied, layout, settings)
    every_name = layout.class_names(_stated_names(supplied, settings))
    kept, names = _sign_classes(supplied, layout.classes, every_name, settings.sign_outputs)
    probe = probe_images(size)[:1].to(device)
    original = Decoded(supplied.network, preprocessing, layout, probe, supplied.fixed_batch)
    network = with_gradients(supplied, original, None if layout.takes_any_size else size)
    pipeline = DetectorPipeline(
        network=network,
        sign_outputs=kept,
        least_score=score,
        most_overlap=settings.nms_overlap if layout.needs_nms else None,
        resize=settings.resize,
        letterbox_level=settings.letterbox_level if settings.fit == "letterbox" else None,
        letterbox=layout.padding,
        smaller=smaller_networks(supplied, original, size, has_gradients=network.copy is not None),
        own_scaling=layout.own_scaling(supplied.network),
    )
    notes = [f"{supplied.name} {note}" for note in supplied.notes]
    for note in notes:
        log.warning("%s", note)

    def boxes_and_scores(frames: Tensor) -> Tensor:
        boxes, scores = original(frames)[0]
        return torch.cat([boxes, scores], 1)

    facts: DetectorFacts = {
        "layout": layout.name,
        "score": score,
        "nms_overlap": pipeline.most_overlap,
        "grading": GRADING_REVISION,
    }
    ids = [class_index(name, gtsrb.CLASS_NAMES) for name in names or [""]]
    settled: dict[str, Any] = {"score": score}
    if len(kept) < layout.classes:
        settled["sign_outputs"] = list(kept)
    if layout.takes_any_size:
        settled["image_size"] = None
    card = cast(Card, supplied.file_facts()) | {
        "notes": notes,
        "outputs": layout.classes,
        "detector": facts,
        "preprocessing": settled,
    }
    return Detector(
        name=supplied.name,
        input_size=size,
        outputs=pipeline.classes,
        digest=storage.digest([supplied.identity(boxes_and_scores, probe), repr(layout), kept]),
        device=device,
        class_names=names,
        class_ids=None if None in ids else cast(list[int], ids),
        card=card,
        files=supplied.files,
        network=supplied.given,
        pipeline=pipeline,
    )


def _input_in_words(layout: DetectorLayout, settings: ModelSettings, preprocessing: Preprocessing) -> str:
    pixels = f"{'BGR' if preprocessing.bgr else 'RGB'} in 0..{preprocessing.input_range}"
    if preprocessing.normalises:
        mean = ",".join(f"{value:.4g}" for value in preprocessing.mean)
        std = ",".join(f"{value:.4g}" for value in preprocessing.std)
        pixels += f" with --mean {mean} --std {std}"
    if layout.takes_any_size:
        return f"frames as they are, as {pixels}"
    if settings.fit == "stretch":
        return f"frames stretched, as {pixels}"
    if layout.padding.multiple == 1:
        return f"frames scaled without padding, as {pixels}"
    return (
        f"frames padded {'on both sides' if layout.padding.is_centred else 'at the right and the bottom'}, as {pixels}"
    )


def _threshold(supplied: Supplied, layout: DetectorLayout, settings: ModelSettings) -> float:
    """Return the threshold in force. A network gives no box under its own, whatever --score says."""
    own = layout.threshold or supplied.threshold()
    if settings.score < own and "score" in settings.model_fields_set:
        raise InputError(
            f"{supplied.name} itself drops every box with a score under {own:g}, so --score {settings.score:g} cannot "
            f"apply. Pass --score {own:g} or more, or ask for the model with a lower threshold or none."
        )
    if own > _LEAST_SCORE:
        supplied.notes.append(
            f"itself drops every box with a score under {own:g}. Its AP50 counts only the boxes from there up, "
            "and may be lower than that of the same network without a threshold."
        )
    return max(settings.score, own)


@torch.no_grad()
def check_input_range(detector: Detector) -> None:
    """Raise if the detector sees signs all over a dull frame, as one does that gets 0..255 in place of 0..1."""
    dull = 0.45 + 0.1 * probe_images(detector.size)[:1].to(detector.device)
    scores = detector.pipeline.network.judge(dull)[0].scores.amax(1)
    if (scores > _SURE).float().mean() > 0.25:
        raise ModelError(
            f"{detector.name} has the outputs of {detector.card['detector']['layout']}, but with that family's pixels "
            "in 0..255 it finds signs all over an empty frame. If it takes RGB in 0..1, pass --input-range 1."
        )


def _stated_names(supplied: Supplied, settings: ModelSettings) -> Sequence[str] | None:
    return read_classes(settings.classes)[0] if settings.classes else supplied.class_names


def _classes_in(dataset: Dataset | None) -> int | None:
    if dataset is None:
        return None
    return max(len(dataset.class_names), len(dataset.names_by_id), max(dataset.class_ids or [0]) + 1)


def _sign_classes(
    supplied: Supplied, outputs: int, names: Sequence[str] | None, chosen: Sequence[int]
) -> tuple[tuple[int, ...], list[str] | None]:
    """Return the outputs that are signs, and their names."""
    keys = [name_key(name) for name in names or ()]
    if not chosen and set(keys) >= _OF_COCO:
        chosen = [keys.index("stop_sign")]
        supplied.notes.append("knows COCO's classes, of which only the stop sign counts here.")
    if max(chosen, default=0) >= outputs:
        raise InputError(f"--sign-outputs names {max(chosen)}, but {supplied.name} has the outputs 0 to {outputs - 1}.")
    kept = tuple(sorted(set(chosen)) or range(outputs))
    return kept, [names[output] for output in kept] if names else None


def with_classifier(finder: Model, reader: Model, margin: float) -> Detector:
    """Join the two into one system, in which the classifier names each box that the detector finds."""
    if not isinstance(finder, Detector):
        raise InputError(f"--classifier reads what a detector finds, and {finder.name} is no detector.")
    if not isinstance(reader, Classifier):
        raise InputError(f"--classifier must be a classifier of single signs, and {reader.name} is a detector.")
    target = reader.target

    def classify(crops: Sequence[Tensor]) -> Tensor:
        photos = (Image.fromarray(to_bytes(crop[None])[0]) for crop in crops)
        pixels = np.stack([np.asarray(reader.framing.image(photo, target.size)) for photo in photos])
        return target.judge(to_floats(pixels, reader.device))

    def classify_with_gradients(crops: Sequence[Tensor]) -> Tensor:
        resized = [functional.interpolate(crop[None], target.size, mode="bilinear", antialias=True) for crop in crops]
        return target.surrogates[0](torch.cat(resized))

    stage = SecondStage(classify, classify_with_gradients if target.surrogates else None, reader.outputs, margin)
    pipeline = replace(finder.pipeline, second_stage=stage)
    name = f"{finder.name}+{reader.name}"
    read_by = cast(Card, {key: value for key, value in reader.card.items() if key in _OF_A_CLASSIFIER})
    read_by["crop_margin"] = margin
    return replace(
        finder,
        name=name,
        outputs=reader.outputs,
        digest=storage.digest([finder.digest, reader.digest, margin]),
        class_names=reader.class_names,
        class_ids=reader.class_ids,
        card=finder.card | {"classifier": read_by, "notes": [*finder.card["notes"], *reader.card.get("notes", [])]},
        pipeline=pipeline,
        stages=(finder, reader),
    )
