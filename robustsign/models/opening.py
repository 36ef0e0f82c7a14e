"""Turns a user's model, in any of the forms that we accept, into a `Model`."""

import contextlib
import copy
import json
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustsign.attacks.pixels import round_to_8_bits
from robustsign.attacks.target import Scorer, Target
from robustsign.classifiers.formats import torch_files
from robustsign.classifiers.formats.adapters import Adapted, Preprocessing, Retraced, adapt, on_arrays
from robustsign.classifiers.formats.errors import ModelError, first_line
from robustsign.config.model import MAX_INPUT_SIDE, ModelSettings
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.data.classes import read_classes
from robustsign.data.dataset import Dataset
from robustsign.data.framing import Framing, Size
from robustsign.models.defences import SUFFIX, with_patch_cleanser
from robustsign.models.model import Model
from robustsign.models.saved import open_saved

log = logging.getLogger(__name__)
EXPORT_KEY = "robustsign"  # the ONNX metadata in which our own exports describe themselves
EXPORTED_FACTS = ("classes", "class_ids", "crop", "trained_on", "trained_images")
_PROBE_IMAGES = 6


@dataclass(frozen=True)
class Opener:
    """Opens models under one set of flags. `dataset` supplies the size that a model does not state."""

    settings: ModelSettings
    device: torch.device
    trust: bool = False
    dataset: Dataset | None = None
    sticker_size: int = 5  # for a source that ends in +patchcleanser

    def open(self, source: str | Path | Callable[..., Any]) -> Model:
        try:
            if callable(source):
                name = getattr(source, "__name__", type(source).__name__).strip("<>")
                return self._from_torch(torch_files.TorchModel(source, "Python"), name, "")
            return self._from_source(str(source))
        except ModelError as error:
            raise InputError(str(error)) from error

    def _from_source(self, source: str) -> Model:
        path = Path(source).expanduser()
        if source.endswith(SUFFIX):
            return with_patch_cleanser(self._from_source(source.removesuffix(SUFFIX)), self.sticker_size)
        if torch_files.names_a_function(source):
            where, _, function = source.rpartition(":")
            return self._from_torch(
                torch_files.load_function(source), f"{Path(where).name.removesuffix('.py')}.{function}", source
            )
        if path.is_dir():
            return open_saved(path, self.device)
        if not path.is_file():
            raise InputError(f"There is no model at {path}.")
        if path.suffix.lower() == ".onnx":
            return self._from_onnx(path)
        return self._from_torch(torch_files.load_file(path, self.trust, self.device), path.stem, source)

    def _from_torch(self, loaded: torch_files.TorchModel, name: str, source: str) -> Model:
        network, notes = loaded.network, []
        size, preprocessing = self._input(name, loaded.input_shape)
        probe, files = probe_images(size).to(self.device), [loaded.file] if loaded.file else []
        hashes = [storage.file_digest(file) for file in files]
        if isinstance(network, nn.Module):
            network = self._frozen(network if source else copy.deepcopy(network))
            hashes.append(
                storage.tensor_digest({k: v for k, v in network.state_dict().items() if isinstance(v, Tensor)})
            )
            judge = adapt(network, preprocessing, probe, (loaded.input_shape and loaded.input_shape[0]) or None)
            surrogate = _watchable(judge, probe) if isinstance(network, torch.jit.ScriptModule) else judge
            target = Target(judge, size, (surrogate,), twin=None if judge.fixed_batch else judge)
        else:
            ids = self.dataset and (self.dataset.class_ids or range(len(self.dataset.class_names)))
            classes = len(read_classes(self.settings.classes)[0]) if self.settings.classes else ids and max(ids) + 1
            target = Target(adapt(on_arrays(network, classes or None), preprocessing, probe), size)
            notes.append(f"{name} is a black box without gradients, so only gradient-free attacks run on it.")
        card = {"source": source, "format": loaded.format, "sha256": hashes[0] if hashes else None, "notes": notes}
        # Code can change without its file or its weights changing, so its answers identify it too.
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.manual_seed(0)
            hashes.append(storage.tensor_digest({"scores": target.judge(probe)}))
        model = replace(self._model(name, target, preprocessing, hashes, card), files=files)
        return replace(model, network=network) if loaded.format == "Python" else model

    def _frozen(self, network: nn.Module) -> nn.Module:
        with contextlib.suppress(NotImplementedError):  # an exported program has its mode built in
            network.eval()
        for parameter in network.parameters():
            parameter.requires_grad_(False)
        return network.to(self.device, torch.float32)

    def _from_onnx(self, path: Path) -> Model:
        from robustsign.classifiers.formats.onnx_files import OnnxModel

        original, notes = OnnxModel(path), []
        size, preprocessing = self._input(path.name, original.input_shape, original.dtype.kind == "u")
        probe, has_softmax = probe_images(size).to(self.device), original.final_softmax_input() is not None
        judge = Adapted(original, preprocessing, fixed_batch=original.input_shape[0])
        adapt(original, preprocessing, probe, original.input_shape[0])  # raises if the file cannot run at this size
        try:
            with warnings.catch_warnings(action="ignore"):
                converted = adapt(original.to_torch().to(self.device), preprocessing, probe, original.input_shape[0])
                twin = (lambda images: converted(images).softmax(1)) if has_softmax else converted
                scores = twin(probe), judge(probe)
            # Rounding can tip a graph's steps, which moves its scores a little.
            if agreement(*scores, tolerance=0.1 if original.has_steps else 1e-2) < 0.5:
                raise ModelError("the converted graph scores otherwise than onnxruntime")
        except Exception as error:  # onnx2torch raises all kinds
            target = Target(judge, size)
            notes.append(
                f"{path.name} could not be converted for gradients ({first_line(error)}). It gets corruptions, "
                "plain stickers and gradient-free attacks only."
            )
        else:
            faithful = agreement(*scores) == 1
            exact = faithful and not original.has_steps and not converted.fixed_batch
            target = Target(judge, size, (converted,), faithful=faithful, twin=twin if exact else None)
        sha256 = storage.file_digest(*original.files)
        card = {"source": str(path), "format": "ONNX", "sha256": sha256, "final_softmax": has_softmax, "notes": notes}
        stated = json.loads(original.metadata.get(EXPORT_KEY, "{}"))
        exported = {key: stated.get(key) for key in EXPORTED_FACTS} if stated else {}
        model = replace(self._model(path.stem, target, preprocessing, [sha256], card | exported), files=original.files)
        if exported and self.settings.classes is None:
            return replace(model, class_names=exported["classes"], class_ids=exported["class_ids"])
        return model

    def _input(
        self, name: str, shape: tuple[int | None, ...] | None, takes_bytes: bool = False
    ) -> tuple[Size, Preprocessing]:
        """The size and preprocessing, from the model's stated input shape and the flags."""
        settings, shape = self.settings, shape or (None,) * 4
        if len(shape) != 4:
            raise InputError(f"{name} must take a batch of images with four dimensions, not {shape}.")
        layout = settings.layout or ("nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw")
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], *shape[1:3])
        if channels not in (None, 1, 3):
            raise InputError(
                f"{name} takes inputs of shape {shape}, which has no axis of 1 or 3 channels as {layout.upper()}."
            )
        size = (height, width) if height and width else settings.image_size or (self.dataset and self.dataset.size)
        if not size:
            raise InputError(
                f"{name} does not say what size of image it takes. Pass --image-size, such as 32 or 48x32."
            )
        if settings.image_size not in (None, size):
            raise InputError(f"{name} takes images of {size[0]}x{size[1]} only. Leave out --image-size.")
        if max(size) > MAX_INPUT_SIDE:
            raise InputError(
                f"{name} would get images of {size[0]}x{size[1]}, over the limit of {MAX_INPUT_SIDE} px a side."
            )
        input_range = settings.input_range or (255 if takes_bytes else 1)
        return size, Preprocessing(input_range, settings.mean, settings.std, settings.bgr, channels == 1, layout)

    def _model(
        self, name: str, target: Target, preprocessing: Preprocessing, hashes: list[str], card: dict[str, Any]
    ) -> Model:
        with torch.no_grad():
            outputs = target.judge(probe_images(target.size)[:1].to(self.device)).shape[1]
        names, ids = read_classes(self.settings.classes) if self.settings.classes else (None, None)
        if names is not None and len(names) != outputs:
            raise InputError(f"--classes lists {len(names)} classes, but {name} has {outputs} outputs.")
        recorded = asdict(preprocessing) | {"resize": self.settings.resize, "image_size": target.size}
        for note in card["notes"]:
            log.warning("%s", note)
        digest = storage.digest([hashes, recorded])
        card = card | {"preprocessing": recorded}
        return Model(
            name, target, outputs, digest, self.device, names, ids, card, framing=Framing(self.settings.resize)
        )


def stated_settings(card: Mapping[str, Any]) -> ModelSettings:
    """The settings that open a model again as its card records it."""
    return ModelSettings(**{key: value for key, value in card.get("preprocessing", {}).items() if key != "grey"})


def probe_images(size: Size) -> Tensor:
    """Blotchy images: plain noise looks the same to many networks."""
    generator = torch.Generator().manual_seed(0)
    blotches = nn.functional.interpolate(torch.rand(_PROBE_IMAGES, 3, 5, 5, generator=generator), size, mode="bilinear")
    return round_to_8_bits(blotches + 0.05 * torch.randn(blotches.shape, generator=generator))


def agreement(found: Tensor, expected: Tensor, tolerance: float = 1e-3) -> float:
    """The share of images on which two sets of scores match, up to rounding."""
    return ((found - expected).abs().amax(1) <= tolerance * expected.abs().amax(1)).float().mean().item()


def _watchable(judge: Adapted, probe: Tensor) -> Scorer:
    retraced = replace(judge, network=Retraced(judge.network))
    try:
        retraced(1 - probe)  # traced on other pixels than it is checked on
        return retraced if agreement(retraced(probe), judge(probe)) == 1 else judge
    except Exception:  # control flow that depends on the pixels cannot be traced
        return judge
