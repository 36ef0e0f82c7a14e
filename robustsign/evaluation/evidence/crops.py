"""A classifier's pictures for the report."""

import numpy as np

from robustsign.data.sheets import png
from robustsign.evaluation.evidence.gallery import FEW_EXAMPLES, Gallery
from robustsign.evaluation.sources.crops import CropPictures
from robustsign.evaluation.subject import Subject
from robustsign.results.evidence import Example
from robustsign.results.results import AccuracyFigure
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Corruption

_MANY_EXAMPLES = 200
_SAMPLE_CANDIDATES = 16
_WELL_LIT = (70, 180)  # mean levels
_BACKLIT = 1.1
_BURNT = 0.3


class CropGallery(Gallery):
    pictures_at_once = 64

    def most_examples(self, figure: AccuracyFigure, rows: np.ndarray) -> int:
        threat = self.album.origins[figure].threat
        if threat == CLEAN or not isinstance(threat, Corruption):
            return _MANY_EXAMPLES
        classes = len(set(self.album.results.labels(figure.images[rows])))
        return min(max(FEW_EXAMPLES, classes), _MANY_EXAMPLES)  # the seed can make more, so one of each class will do

    def clean_path(self, subject: Subject, image: int) -> str:
        height, width = subject.model.size
        path = f"examples/clean-{height}x{width}-{subject.model.framing}/{image}.png"
        if path not in self.album.results.pictures:
            self.album.results.pictures[path] = png(self.album.clean(subject, image))
        return path

    def add_context(self, example: Example, figure: AccuracyFigure, changed: np.ndarray | None) -> None:
        if changed is None or not figure.details:
            return
        album = self.album
        planned = album.origins[figure]
        crop = album.source.load(planned.subject, [example["image"]], planned.threat)
        assert isinstance(crop, CropPictures)
        *folders, name = example["clean"].removesuffix(".png").split("/")
        attack = planned.threat.attack if isinstance(planned.threat, AttackUnder) else planned.threat
        if crop.regions is not None and attack.inputs.regions != "none":
            example["region"] = album.keep(255 * crop.regions[0].astype(np.uint8), *folders, "regions", name)
        if crop.surroundings is not None:
            example["surroundings"] = album.keep(crop.surroundings[0], *folders, "surroundings", name)

    def sample_row(self, figure: AccuracyFigure, caused: np.ndarray) -> int | None:
        """Choose a large, sharp, well-lit photo with a bold symbol. Every corruption gets the same one."""
        planned = self.album.origins[figure]
        rows = np.arange(len(figure.images)) if isinstance(planned.threat, Corruption) else caused
        if not len(rows):
            return None
        photos = self.album.results.properties.loc[figure.images[rows]]
        is_well_lit = (
            photos.brightness.between(*_WELL_LIT) & (photos.backlight < _BACKLIT) & (photos.overexposure < _BURNT)
        )
        clearness = is_well_lit + (photos.width.rank(pct=True) + photos.sharpness.rank(pct=True)) / 2
        rows = rows[np.argsort(-clearness.to_numpy(), kind="stable")[:_SAMPLE_CANDIDATES]]
        clean = self.album.batch(planned.subject, figure.images[rows]).images
        height, width = clean.shape[2:]
        symbols = clean[..., height // 3 : height - height // 3, width // 3 : width - width // 3].mean(1)
        return int(rows[int(symbols.std((1, 2), correction=0).argmax())])

    def view(self, figure: AccuracyFigure, image: int, picture: np.ndarray) -> np.ndarray:
        return picture
