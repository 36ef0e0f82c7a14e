"""`sticker_3d`: one sticker per class is searched for on fresh scenes, and judged on the test scenes in PyBullet."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from io import BytesIO
from math import ceil
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from PIL import Image

from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.detectors.boxes import LabelledBoxes
from robustsign.attacks.detectors.detector import rescaled, resized
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.lineup import Lineup
from robustsign.attacks.outcome import Outcome
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.road.signs import sign_boxes
from robustsign.attacks.stickers.on_face import FaceStickerSearch, Views, face_placements
from robustsign.attacks.trial import Trial
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError
from robustsign.data.dataset import Dataset, Origin
from robustsign.data.sheets import png
from robustsign.data.synthetic.street import street_of
from robustsign.models.model import Detector, Model
from robustsign.sim.street.camera import resize_matrix
from robustsign.sim.street.faces import TEXELS, Design
from robustsign.sim.street.shots import Shot, Street
from robustsign.sim.street.textures import as_image
from robustsign.threats.abilities import Print
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, Sample, Tools

T = TypeVar("T")
_PRINT_SIDE = 480  # px of an exported sticker
Rendering = tuple[Shot, np.ndarray, np.ndarray, np.ndarray]  # a shot: as it is, with a white face, and its mask


def side_in_texels(design: Design, centimetres: float) -> int:
    return max(1, round(centimetres / 100 / design.side * TEXELS))


def with_sticker(face: np.ndarray, sticker: np.ndarray, corner: Sequence[int]) -> np.ndarray:
    top, left = corner
    stuck = face.copy()
    stuck[top : top + len(sticker), left : left + len(sticker)] = sticker / 255
    return stuck


def search_renderings(street: Street, count: int) -> list[Rendering]:
    """Render every sign in scenes that no split has."""
    from robustsign.sim.street.scene import opened

    renderings = []
    for number in range(count):
        with opened(street, "search", number) as scene:
            first = number * len(street.designs) % street.per_scene
            for shot in (street.shot("search", number, first + label) for label in range(len(street.designs))):
                raw, visible = scene.raw(shot)
                renderings.append((shot, raw, scene.raw(shot, np.ones_like(shot.face))[0], visible))
    return renderings


def projected(street: Street, renderings: Sequence[Rendering], model: Model) -> Views:
    """A detector's views keep their own size. Its pipeline scales them."""

    def stacked(arrays: Any) -> torch.Tensor:
        return torch.tensor(np.array(list(arrays)), dtype=torch.float32, device=model.device)

    shots, raws, whites, masks = zip(*renderings, strict=True)
    size = street.size
    rows, columns = (
        stacked(
            resize_matrix(size, length, model.framing.nearest_pillow_filter) @ shot.view.resolution_matrix(size)
            for shot in shots
        )
        for length in ((size, size) if isinstance(model, Detector) else model.size)
    )
    return Views(
        raw=to_floats(np.array(raws), model.device).contiguous(),
        white=to_floats(np.array(whites), model.device).contiguous(),
        visible=stacked(masks)[:, None] > 0,
        texels=stacked(shot.design.in_texels(shot.view.on_face(size)) for shot in shots),
        colours=stacked(shot.view.colour_matrix() for shot in shots),
        rows=rows,
        columns=columns,
    )


@lru_cache(maxsize=1)
def _scenes(origin: Origin, views: int) -> tuple[Street, list[Rendering]]:
    street = street_of(origin.folder, origin.recipe)
    return street, search_renderings(street, views)


@dataclass(frozen=True)
class Sticker3d(Attack):
    views: int = 24  # per class, in the search
    steps: int = 40

    about = Description(
        "Sticker on the sign",
        "One crafted sticker of {n}×{n} cm per class, which stays on the sign across viewpoints and light.",
        "cm a side",
        same_at_any_size=True,
        settings=("effort",),
        set_by=("sticker_cm",),
    )
    revision = 2
    position = 40
    sample = Sample("Stickers in 3D", "view_images", "class")
    table = "stickers_3d"
    on_frames = "frame"
    uses_windows = False

    def allows(self, change: torch.Tensor, regions: torch.Tensor | None) -> torch.Tensor:
        """Its budget holds on the sign's texture, where it is built in. The camera spreads it over the pixels."""
        return change.new_ones(len(change), dtype=torch.bool)

    def is_in_suite(self, request: Request) -> bool:
        return request.is_audit and bool(request.dataset and request.dataset.origin)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        if request.dataset and not request.dataset.origin:
            raise InputError(
                f"sticker_3d needs street scenes, and {request.dataset.source} is not one of those datasets. "
                "Make one with `robustsign render --scene street`."
            )
        views, steps = (ceil(usual * request.settings.effort) for usual in (self.views, self.steps))
        return replace(
            self, severity=request.settings.sticker_cm if severity is None else severity, views=views, steps=steps
        )

    def planned(self, request: Request) -> list[Attack]:
        return [self.set_up(request), _AT_RANDOM.set_up(request)]

    def search(self, trial: Trial, tools: Tools) -> None:
        """The control takes its pictures from the same search, as a scene is slow to open."""
        rows = trial.survivors()
        if not len(rows):
            return
        found = _remembered(tools, (self.severity, self.views, self.steps), partial(_search_class, self, trial, tools))
        trial.note(range(len(trial.batch.ids)), placements=len(found.corners))
        if not len(found.corners):
            return
        for row, rng in zip(rows.tolist(), trial.generators(rows, "anywhere"), strict=True):
            image = trial.batch.ids[row]
            places = [found.corner, found.corners[rng.integers(len(found.corners))].tolist()]
            key = self.severity, self.views, self.steps, image
            pictures = _remembered(tools, key, partial(_rendered, found.street, tools, image, found.sticker, places))
            chosen = 1 if self.about.control_of else 0
            picture = b64encode(png(found.sticker)).decode()
            trial.note([row], no_gradient=not found.had_gradient, sticker=picture, position=places[chosen])
            images = to_floats(pictures[chosen][None], rows.device)
            trial.submit(rows.new_tensor([row]), images, _PLACED.name)

    def prints(
        self, dataset: Dataset, images: Sequence[int], outcomes: Mapping[str, Sequence[Outcome]]
    ) -> Iterator[Print]:
        """Yield each class's sticker, with its place and the views that it fooled."""
        assert dataset.origin
        labels = dataset.labels[images]
        placed = outcomes[_PLACED.name]
        at_random = outcomes[_AT_RANDOM.name]
        tried = np.array(["sticker" in outcome.details for outcome in placed])
        designs = street_of(dataset.origin.folder, dataset.origin.recipe).designs
        for label in np.unique(labels[tried]).tolist():
            rows = np.flatnonzero(tried & (labels == label)).tolist()
            design = designs[label]
            details = placed[rows[0]].details
            sticker = np.asarray(Image.open(BytesIO(b64decode(details["sticker"]))))
            corner = details["position"]
            right, down = 100 * design.side * ((np.array(corner[::-1]) + len(sticker) / 2) / TEXELS - 0.5)
            face = np.where(design.outline[..., None], with_sticker(design.new_face(), sticker, corner), 1)
            file = BytesIO()
            to_print = Image.fromarray(sticker).resize((_PRINT_SIDE,) * 2, Image.Resampling.NEAREST)
            to_print.save(file, "PNG", dpi=(2.54 * _PRINT_SIDE / self.severity,) * 2)
            row = {
                "side_cm": self.severity,
                "right_cm": round(right, 1),  # of its centre, from the sign's
                "up_cm": round(-down, 1),
                "views": len(rows),  # that were read correctly without it
                "fooled": sum(not placed[row].correct for row in rows),
                "fooled_at_random": sum(not at_random[row].correct for row in rows),
            }
            yield Print(label, row, {"print": file.getvalue(), "placed": png(np.asarray(as_image(face)))})


@dataclass(frozen=True)
class RandomlyPlaced(Sticker3d):
    about = replace(
        Sticker3d.about,
        title="The same, placed at random",
        sentence="That {n}×{n} cm sticker, anywhere on the sign by chance.",
        control_of="sticker_3d",
    )

    def is_in_suite(self, request: Request) -> bool:
        return False


class _ClassSticker(NamedTuple):
    street: Street
    corners: torch.Tensor  # at which it fits
    corner: list[int]  # the most harmful
    sticker: np.ndarray
    had_gradient: bool = False


def _remembered(tools: Tools, key: tuple[int, ...], make: Callable[[], T]) -> T:
    """Make it once for a model and a class."""
    full_key = Sticker3d, id(tools.model), key
    if full_key not in tools.memo:
        tools.memo[full_key] = make()
    return tools.memo[full_key]


def _search_class(threat: Sticker3d, trial: Trial, tools: Tools) -> _ClassSticker:
    model = tools.model
    dataset = tools.dataset
    assert model and dataset and dataset.origin
    street, renderings = _scenes(dataset.origin, threat.views)
    label = int(dataset.labels[trial.batch.ids[0]])
    design = street.designs[label]
    seed_torch(trial.batch.seed, label)
    side = side_in_texels(design, threat.severity)
    corners = face_placements(torch.from_numpy((design.abroad or design).outline), side)
    if not len(corners):
        return _ClassSticker(street, corners, [], np.empty(0))
    views = projected(street, renderings[label :: len(street.designs)], model)
    if isinstance(model, Detector):
        lineup = _as_frames(views, model, trial)
    else:
        lineup = Lineup.of_crops(trial, trial.target.judge)
    found = FaceStickerSearch(views, lineup, int(trial.batch.labels[0]), side).best(corners, threat.steps)
    return _ClassSticker(street, corners, list(found.corner), to_bytes(found.pixels[None])[0], found.had_gradient)


def _as_frames(views: Views, model: Detector, like: Trial) -> Lineup:
    """Make each view a frame, whose labelled box is that of the sign's face."""
    detector = model.pipeline
    pictures = views.developed(torch.arange(len(views), device=model.device), views.raw)
    size = pictures.shape[2], pictures.shape[3]
    frames = resized(pictures, detector.working_size(size), detector.resize)
    corners, sides = sign_boxes(views.visible[:, 0])
    boxes = rescaled(torch.cat([corners.flip(1), (corners + sides).flip(1)], 1).float(), size, frames.shape[2:])
    signs = [
        SignInFrame.of(detector, frame[None], LabelledBoxes(box[None], like.batch.labels[:1]), 0, is_box=False)
        for frame, box in zip(frames, boxes, strict=True)
    ]
    return Lineup.in_frames([sign.trial(LinfBudget(0), like.goal) for sign in signs], pictures)


def _rendered(
    street: Street, tools: Tools, image: int, sticker: np.ndarray, corners: Sequence[Sequence[int]]
) -> list[np.ndarray]:
    """Render a test image again with the sticker at each corner, as the model would get it."""
    from robustsign.sim.street.scene import opened

    model = tools.model
    dataset = tools.dataset
    assert model and dataset and dataset.origin
    where = str(dataset.splits[image]), int(dataset.origin.scenes[image])
    shot = street.shot(*where, int(dataset.origin.slots[image]))
    with opened(street, *where) as scene:
        photos = [shot.view.developed(scene.raw(shot, with_sticker(shot.face, sticker, c))[0]) for c in corners]
    if isinstance(model, Detector):
        return [model.pipeline.fitted(photo) for photo in photos]
    return [np.array(model.framing.image(Image.fromarray(photo), model.size)) for photo in photos]


_PLACED = Sticker3d("sticker_3d")
_AT_RANDOM = RandomlyPlaced("sticker_3d_random")
register(_PLACED, _AT_RANDOM)
