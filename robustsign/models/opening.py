"""Turns a user's model, in any of the forms that we accept, into a `Model`."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, cast

import torch

from robustsign.config.attack import USUAL_STICKER, AttackSettings
from robustsign.config.loading import validated
from robustsign.config.model import MAX_FRAME_SIDE, MAX_INPUT_SIDE, ModelSettings
from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.core.precision import torch_settings_kept
from robustsign.data.classes import read_classes
from robustsign.data.dataset import Dataset
from robustsign.data.photos.framing import Framing, Size
from robustsign.models.card import PATCH_CLEANSER_SUFFIX, Card
from robustsign.models.defences import with_patch_cleanser
from robustsign.models.detectors import opening as detectors
from robustsign.models.detectors.layout import LETTERBOX
from robustsign.models.detectors.opening import USUAL_SIZE
from robustsign.models.formats import python_objects
from robustsign.models.formats.adapters import adapt, depends_on_batch, probe_images, with_output
from robustsign.models.formats.kinds import read_model
from robustsign.models.formats.preprocessing import Preprocessing
from robustsign.models.formats.supplied import Supplied
from robustsign.models.formats.user_code import names_code
from robustsign.models.model import Classifier, Detector, Model
from robustsign.models.output_names import TEXT_ORDER, output_names
from robustsign.models.saved import open_saved
from robustsign.models.serving.address import Address, is_address, token

log = logging.getLogger(__name__)
_DETECTOR_SETTINGS = {"detector_layout", "score", "nms_overlap", "sign_outputs"}  # that mean nothing to a classifier
_TWO_STAGE_SETTINGS = {"classifier", "crop_margin"}


@dataclass(frozen=True)
class Opener:
    """Opens models under one set of flags. `dataset` supplies the size and classes that a model does not state."""

    settings: ModelSettings
    device: torch.device
    trust: bool = False
    dataset: Dataset | None = None
    sticker_size: int | str | None = None  # for a source that ends in +patchcleanser
    servers: set[str] = field(default_factory=set)  # that it has opened models of

    def open(self, source: str | Path | Callable[..., Any]) -> Model:
        if self.settings.classifier:
            return self._two_stages(source, self.settings.classifier)
        if callable(source):
            return self._model(python_objects.from_object(source, self.device, self._most_classes()), "")
        return self._from_source(str(source))

    def _two_stages(self, detector: str | Path | Callable[..., Any], classifier: str) -> Model:
        of_detector = self.settings.model_dump(exclude_unset=True, include={*_DETECTOR_SETTINGS, "server_timeout"})
        of_classifier = self.settings.model_dump(exclude_unset=True, exclude=_DETECTOR_SETTINGS | _TWO_STAGE_SETTINGS)
        finder = replace(self, settings=ModelSettings(**of_detector)).open(detector)
        reader = replace(self, settings=ModelSettings(**of_classifier)).open(classifier)
        return detectors.with_classifier(finder, reader, self.settings.crop_margin)

    def _from_source(self, source: str) -> Model:
        path = Path(source).expanduser()
        if source.endswith(PATCH_CLEANSER_SUFFIX):
            bare = self._from_source(source.removesuffix(PATCH_CLEANSER_SUFFIX))
            # Our own models train on masks for the paper's sticker, at either of their sizes.
            size = USUAL_STICKER if self.sticker_size is None and bare.is_ours else self.sticker_size
            return with_patch_cleanser(bare, AttackSettings(sticker_size=size).sticker_side(bare.size))
        if is_address(source):
            return self._served(Address.of(source))
        if names_code(source):
            return self._model(python_objects.from_source(source, self.device, self._most_classes()), source)
        if (path / "model.json").exists() or (path / "weights.safetensors").exists():
            return open_saved(path, self.device)
        if not path.exists():
            raise InputError(f"There is no model at {path}.")
        return self._model(read_model(path, self.device, self.trust), str(path))

    def _served(self, address: Address) -> Model:
        from robustsign.models.serving.served import ServedModel

        self.servers.add(address.origin)
        if len(self.servers) > 1 and token():
            raise InputError(f"A token is for one server, and {some(sorted(self.servers))} are two. Test each apart.")
        return self._model(ServedModel(address, self.settings.server_timeout), str(address))

    def _model(self, supplied: Supplied, source: str) -> Model:
        supplied.check_preprocessing(given=self.settings.model_dump(exclude_unset=True, exclude_none=True))
        return self._detector(supplied, source) or self._classifier(supplied, source)

    def _classifier(self, supplied: Supplied, source: str) -> Classifier:
        settings = self._settings_for(supplied)
        if unused := settings.model_dump(include={*_DETECTOR_SETTINGS, "crop_margin"}, exclude_defaults=True):
            flags = some(f"--{key.replace('_', '-')}" for key in unused)
            raise InputError(f"{supplied.name} is a classifier. Leave out what is for detectors: {flags}.")
        size, preprocessing = self._input(supplied, settings, self._size_of_data, MAX_INPUT_SIDE)
        probe = probe_images(size).to(self.device)
        with torch_settings_kept():
            adapted = adapt(supplied.network, preprocessing, probe, supplied.fixed_batch)
        adapted, rivals, notes = with_output(adapted, probe, settings.model_output, self._class_counts(supplied))
        # What follows changes outcomes too, and is part of the digest only where it applies.
        particulars: dict[str, Any] = {"output": adapted.output} if rivals else {}
        if depends_on_batch(adapted, probe):
            adapted = replace(adapted, one_at_a_time=True)
            particulars["one_at_a_time"] = True
            notes.append("answers otherwise depending on the other images in its batch, so it gets one at a time.")
        target = supplied.target(adapted, probe)
        with torch.no_grad():
            outputs = adapted(probe[:1]).shape[1]
        names, ids = output_names(supplied, outputs, settings.classes, self.dataset)
        notes = [f"{supplied.name} {note}" for note in (*notes, *supplied.notes)]
        for note in notes:
            log.warning("%s", note)
        recorded = _recorded(settings, preprocessing, size, leaving_out=_DETECTOR_SETTINGS)
        card = {"source": source, **supplied.file_facts(), "notes": notes}
        return Classifier(
            name=supplied.name,
            target=target,
            outputs=outputs,
            digest=storage.digest([supplied.identity(adapted, probe), recorded | particulars]),
            device=self.device,
            class_names=names,
            class_ids=ids,
            card=cast(Card, card | supplied.facts | particulars | {"preprocessing": recorded}),
            files=supplied.files,
            network=supplied.given,
            framing=Framing(**{each.name: getattr(settings, each.name) for each in fields(Framing)}),
        )

    def _detector(self, supplied: Supplied, source: str) -> Detector | None:
        """Open the model as a detector. Return None if it is a classifier."""
        settings = self._settings_for(supplied, LETTERBOX)
        # It is first tried at the size that it would get as a classifier, which may be the only one that it takes.
        size, preprocessing = self._input(supplied, settings, self._size_of_data or USUAL_SIZE, MAX_FRAME_SIDE)
        probed = detectors.probed_detector(supplied, preprocessing, size, self.device)
        if not detectors.is_detector(probed) and not settings.detector_layout:
            return None
        size, preprocessing = self._input(supplied, settings, USUAL_SIZE, MAX_FRAME_SIDE)
        if size != probed.size:
            probed = detectors.probed_detector(supplied, preprocessing, size, self.device)
        probed = replace(probed, stated=self._settings_for(supplied).model_dump(exclude_unset=True, exclude_none=True))
        layout, is_guess = detectors.find_layout(probed, settings, self.dataset)
        usual = layout.usual_settings(probed)
        settings = self._settings_for(supplied, usual)
        size, preprocessing = self._input(supplied, settings, USUAL_SIZE, MAX_FRAME_SIDE)
        model = detectors.open_detector(supplied, layout, is_guess, settings, preprocessing, size, self.device)
        if usual.get("input_range") == 255 and "input_range" not in probed.stated:
            detectors.check_input_range(model)
        recorded = _recorded(settings, preprocessing, size, {"detector_layout"}) | model.card["preprocessing"]
        return replace(
            model,
            digest=storage.digest([model.digest, recorded]),
            card=model.card | {"source": source, "preprocessing": recorded},
            framing=Framing(settings.resize, settings.fit, letterbox_level=settings.letterbox_level),
        )

    def _settings_for(self, supplied: Supplied, usual: Mapping[str, Any] | None = None) -> ModelSettings:
        """Return the settings for this model. Flags win over what the file states, and that over what is `usual`."""
        given = self.settings.model_dump(exclude_unset=True, exclude_none=True)
        stated = validated(ModelSettings, {**(usual or {}), **supplied.stated}, f"preprocessing in {supplied.name}:")
        return stated.model_copy(update=given)

    def _input(
        self, supplied: Supplied, settings: ModelSettings, usual_size: Size | None, longest_side: int
    ) -> tuple[Size, Preprocessing]:
        name = supplied.name
        shape = supplied.input_shape or (None,) * 4
        if len(shape) != 4:
            raise InputError(f"{name} must take a batch of images with four dimensions, not {shape}.")
        layout = settings.layout or ("nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw")
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
        if channels not in (None, 1, 3):
            raise InputError(
                f"{name} takes inputs of shape {shape}, which has no axis of 1 or 3 channels as {layout.upper()}."
            )
        size = (height, width) if height and width else settings.image_size or usual_size
        if not size:
            raise InputError(
                f"{name} does not say what size of image it takes. Pass --image-size, such as 32 or 48x32."
            )
        if settings.image_size not in (None, size):
            raise InputError(f"{name} takes images of {size[0]}x{size[1]} only. Leave out --image-size.")
        if max(size) > longest_side:
            raise InputError(
                f"{name} would get images of {size[0]}x{size[1]}, over the limit of {longest_side} px a side."
            )
        takes_bytes = supplied.integers and supplied.integers.dtype.itemsize == 1 and not 0 < max(settings.mean) <= 1
        return size, Preprocessing(
            **settings.model_dump(include={"mean", "std", "bgr", "equalise", "clahe_clip", "clahe_tiles"}),
            input_range=settings.input_range or (255 if takes_bytes else 1),
            grey=channels == 1,
            layout=layout,
            integers=supplied.integers,
        )

    @property
    def _size_of_data(self) -> Size | None:
        return self.dataset.size if self.dataset else None

    def _class_counts(self, supplied: Supplied | None = None) -> Sequence[int]:
        """Return the numbers of classes that the model may be expected to have."""
        if self.settings.classes not in (None, TEXT_ORDER):
            return [len(read_classes(self.settings.classes or ())[0])]
        if supplied and supplied.class_names:
            return [len(supplied.class_names)]
        return [len(self.dataset.class_names), max(self.dataset.class_ids or [0]) + 1] if self.dataset else []

    def _most_classes(self) -> int | None:
        return max(self._class_counts(), default=None)


def _recorded(
    settings: ModelSettings, preprocessing: Preprocessing, size: Size, leaving_out: Collection[str] = ()
) -> dict[str, Any]:
    """Return every setting that applies to the model, with the values that were found for those that were left open."""
    found = {"input_range": preprocessing.input_range, "layout": preprocessing.layout, "image_size": size}
    # Validated again, so that a default of 1 and a flag of 1.0 give one digest.
    complete = ModelSettings.model_validate(settings.model_dump() | found)
    recorded = complete.model_dump(
        exclude={"classes", "model_output", "server_timeout", *_TWO_STAGE_SETTINGS, *leaving_out}
    )
    return recorded | {"grey": preprocessing.grey}
