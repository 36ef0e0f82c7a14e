"""A detector's pictures for the report: whole frames, which replay, each with its boxes and a close-up."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from robustsign.attacks.pixels import to_floats
from robustsign.data.labelled_frames import LabelledFrame
from robustsign.data.sheets import png
from robustsign.evaluation.evidence.album import Album
from robustsign.evaluation.evidence.gallery import Gallery
from robustsign.evaluation.plan import PlannedFigure
from robustsign.evaluation.sources.frame_pictures import Frame, as_rows, imagined_in
from robustsign.evaluation.sources.frames import FrameSource
from robustsign.evaluation.sources.pictures import FrameRecord, Reader
from robustsign.evaluation.subject import Subject
from robustsign.results.evidence import Example, FalseAlarm, Found, FrameFacts, PhantomFacts, close_up_of
from robustsign.results.results import AccuracyFigure
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Corruption

# Frames are large. The seed can make more of those under a corruption.
_CORRUPTED_EXAMPLES = 3
_OTHER_EXAMPLES = 16
_FALSE_ALARMS = 4
_CLOSE_UP_SIDE = 96  # in pixels


class FrameGallery(Gallery):
    pictures_at_once = 1

    def __init__(self, album: Album, source: FrameSource) -> None:
        super().__init__(album)
        self.source = source

    def most_examples(self, figure: AccuracyFigure, rows: np.ndarray) -> int:
        threat = self.album.origins[figure].threat
        return _CORRUPTED_EXAMPLES if isinstance(threat, Corruption) and threat != CLEAN else _OTHER_EXAMPLES

    def clean_path(self, subject: Subject, image: int) -> str:
        frames = self.source.frames
        return self._clean_frame(subject, frames.of_sign.get(image) or frames.of_scene(image))

    def add_context(self, example: Example, figure: AccuracyFigure, changed: np.ndarray | None) -> None:
        planned = self.album.origins[figure]
        model = planned.subject.model
        image = example["image"]
        frame = self._loaded(planned, image)
        if not figure.is_of_signs:
            self._add_phantom(example, planned.subject, frame, changed)
            return
        index = frame.signs.index(image)
        boxes = self._boxes(figure, image, frame)
        if figure.details and boxes != frame.boxes.tolist():
            example["clean_box"] = frame.boxes[index].tolist()
        if isinstance(planned.threat, Corruption):
            found = self._record(planned, frame.number)["boxes"]
        else:
            pixels = frame.pixels if changed is None else changed
            found = as_rows(model.as_detector().pipeline.detect(to_floats(pixels[None], model.device))[0])
        example["sign"] = index
        example["frame"] = self._facts(planned.subject, frame.signs, boxes, found)
        example["close_ups"] = [self._keep_close_up(example["clean"], image, frame.pixels, frame.boxes[index])]
        if changed is not None:
            example["close_ups"].append(self._keep_close_up(example["file"], image, changed, boxes[index]))

    def _add_phantom(self, example: Example, subject: Subject, frame: Frame, changed: np.ndarray | None) -> None:
        found, phantom = self._phantom_in(subject, frame, frame.pixels if changed is None else changed)
        example["frame"] = self._facts(subject, frame.signs, frame.boxes.tolist(), found)
        example["phantom"] = PhantomFacts(box=phantom, sign_side=frame.sign_side, ignored=frame.ignored[:, :4].tolist())
        name = f"{example['image']}-{example['condition']}"
        example["close_ups"] = [self._keep_close_up(example["clean"], name, frame.pixels, phantom)]
        if changed is not None:
            example["close_ups"].append(self._keep_close_up(example["file"], name, changed, phantom))

    def _phantom_in(self, subject: Subject, frame: Frame, pixels: np.ndarray) -> tuple[list[list[float]], list[float]]:
        """Return all that the detector finds, and the box of its surest false sign."""
        scene = frame.scene(Reader(subject.model, subject.outputs), 0, 0)
        (found,) = scene.detector.detect(to_floats(pixels[None], subject.model.device))
        return as_rows(found), found.boxes[scene.are_imagined(found.boxes)][0].tolist()

    def sample_row(self, figure: AccuracyFigure, caused: np.ndarray) -> int | None:
        """Choose the largest sign."""
        rows = np.arange(len(figure.images)) if isinstance(self.album.origins[figure].threat, Corruption) else caused
        if not len(rows):
            return None
        if not figure.is_of_signs:
            return int(rows[0])
        return int(rows[self.album.results.properties.width.loc[figure.images[rows]].argmax()])

    def view(self, figure: AccuracyFigure, image: int, picture: np.ndarray) -> np.ndarray:
        planned = self.album.origins[figure]
        frame = self._loaded(planned, image)
        if not figure.is_of_signs:
            return _close_up(picture, self._phantom_in(planned.subject, frame, picture)[1])
        return _close_up(picture, self._boxes(figure, image, frame)[frame.signs.index(image)])

    def save_imagined(self, planned: PlannedFigure) -> None:
        """Save the frames that have most imagined signs, and first those without any real one."""
        subject = planned.subject
        threat = planned.threat
        assert isinstance(threat, Corruption)
        record_of = self.album.jobs.frames(planned)
        frames = self.source.sampled(subject, planned.images)
        counts = {frame: len(imagined_in(record_of(frame.number))) for frame in frames}
        alarming = sorted(filter(counts.get, frames), key=lambda frame: (bool(frame.signs), -counts[frame]))
        for frame in alarming[: _FALSE_ALARMS if threat == CLEAN else 1]:
            record = record_of(frame.number)
            if threat == CLEAN:
                file = self._clean_frame(subject, frame)
            else:
                (pixels,) = self.source.load(subject, [frame.number], threat).corrupted(threat, subject.model.device)
                file = self.album.keep(
                    pixels, "examples", self.album.folder(subject), threat.name, f"frame-{frame.number}"
                )
            facts = self._facts(subject, frame.signs, record["signs"], record["boxes"])
            alarm = FalseAlarm(
                model=subject.model.name, photo=frame.name, file=file, frame=facts, rows=[*imagined_in(record)]
            )
            self.evidence.false_alarms.append(alarm | {"condition": threat.name})

    def _loaded(self, planned: PlannedFigure, unit: int) -> Frame:
        return self.source.load(planned.subject, [unit], planned.threat).frames[0]

    def _boxes(self, figure: AccuracyFigure, image: int, frame: Frame) -> list[list[float]]:
        """Return the signs' boxes in the picture that the model saw."""
        planned = self.album.origins[figure]
        threat = planned.threat
        if isinstance(threat, Corruption):
            return self._record(planned, frame.number)["signs"]
        if isinstance(threat, AttackUnder):
            _, boxes = frame.under(threat.condition, self.source.seed, frame.image(planned.subject.model.device))
            return boxes[: len(frame.signs)].tolist()
        (outcome,) = self.album.jobs.with_examples(planned, [image])
        return outcome.details.get("boxes", frame.boxes.tolist())

    def _record(self, planned: PlannedFigure, number: int) -> FrameRecord:
        return self.album.jobs.frames(planned)(number)

    def _clean_frame(self, subject: Subject, frame: LabelledFrame) -> str:
        path = f"examples/{self.album.folder(subject)}/frames/{frame.number}.png"
        if path not in self.album.results.pictures:
            self.album.results.pictures[path] = png(self.album.clean(subject, frame.number))
        return path

    def _keep_close_up(self, frame_path: str, image: int | str, pixels: np.ndarray, box: Sequence[float]) -> str:
        _, *folders = frame_path.removesuffix(".png").split("/")
        return self.album.keep(_close_up(pixels, box), "pictures", *folders, f"sign-{image}")

    def _facts(
        self, subject: Subject, signs: Sequence[int], boxes: list[list[float]], found: list[list[float]]
    ) -> FrameFacts:
        least_score = subject.model.as_detector().pipeline.least_score
        answers = self.album.results.class_table.rows_of_outputs(subject.model.name)
        return FrameFacts(
            boxes=boxes,
            outputs=subject.outputs[self.album.dataset.labels[list(signs)]].tolist(),
            are_placed=self.source.frames.are_placed,
            found=[
                Found(box=box, score=score, answer=answers[int(output)])
                for *box, score, output in found
                if score >= least_score
            ],
        )


def _close_up(pixels: np.ndarray, box: Sequence[float]) -> np.ndarray:
    square = Image.fromarray(pixels).crop(close_up_of(box))
    method = Image.Resampling.NEAREST if square.width < _CLOSE_UP_SIDE else Image.Resampling.BOX
    return np.asarray(square.resize((_CLOSE_UP_SIDE, _CLOSE_UP_SIDE), method))
