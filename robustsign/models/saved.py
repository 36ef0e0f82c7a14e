"""Our own models as folders: model.json says what to build, weights.safetensors fills it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from robustsign.attacks.target import Target, TwoStage
from robustsign.classifiers.networks.cnn import plain_cnn
from robustsign.classifiers.networks.encoders import Encoder, HardenedEncoder
from robustsign.classifiers.networks.fsr import Fsr
from robustsign.classifiers.networks.heads import NETWORK_HEADS, LatentHead
from robustsign.classifiers.networks.kemlp import Kemlp, Rule
from robustsign.classifiers.networks.layers import fold_batch_norms
from robustsign.classifiers.networks.spn import Spn
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.models.model import Model

Spec = Mapping[str, Any]
_open_trunks: WeakValueDictionary[tuple[str, torch.device], nn.Module] = WeakValueDictionary()


def _vae(spec: Spec, classes: int, side: int) -> nn.Module:
    latents = list(spec["reads"].values())
    head = (
        Spn(spec["circuits"], spec["priors"])
        if spec["head"] == "spn"
        else NETWORK_HEADS[spec["head"]](len(latents), classes)
    )
    width = spec.get("hardened_width")
    return TwoStage(
        HardenedEncoder(spec["latents"], width) if width else Encoder(side, spec["latents"]), LatentHead(latents, head)
    )


ARCHITECTURES: dict[str, Callable[[Spec, int, int], nn.Module]] = {
    "vae": _vae,
    "cnn": lambda spec, classes, _: plain_cnn(classes, spec["width"], spec.get("normalised", False)),
    "fsr": lambda spec, classes, _: Fsr(classes, spec["width"]),
    "kemlp": lambda spec, classes, _: Kemlp(
        classes, spec["width"], [Rule(**r) for r in spec["rules"]], spec["segmented"]
    ),
}


def build(card: Spec) -> nn.Module:
    spec = card["architecture"]
    return ARCHITECTURES[spec["name"]](spec, len(card["classes"]), card["size"])


def open_saved(folder: Path, device: torch.device) -> Model:
    if not any(folder.glob("model.json")) and not any(folder.glob("weights.safetensors")):
        raise InputError(f"{folder} is not a saved model: it has no model.json. Saved models are in RUN/models/NAME.")
    card, weights = storage.read_json(folder / "model.json", "model"), folder / "weights.safetensors"
    tensors, _ = storage.read_tensors(weights, "model")
    if storage.file_digest(weights) != card.get("sha256"):
        raise storage.damaged(weights)
    try:
        # Older cards say it in words only.
        card["training"].setdefault("hardened", card["training"]["supervision"].startswith("class labels, on augm"))
        network = build(card)
        network.load_state_dict(tensors)
    except (KeyError, TypeError, RuntimeError) as error:
        raise storage.damaged(folder / "model.json") from error
    fold_batch_norms(network.eval())
    network.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if isinstance(network, TwoStage):
        # Heads that hold the very same encoder object share its passes.
        weights_key = storage.tensor_digest(network.trunk.state_dict())
        network.trunk = _open_trunks.setdefault((weights_key, device), network.trunk)
    size = card["size"], card["size"]
    if isinstance(network, Kemlp):
        target = Target(network, size, (network.soft, network.main), faithful=False, twin=network)
    else:
        target = Target(network, size, (network,), twin=network)
    return Model(
        name=folder.resolve().name,
        target=target,
        outputs=len(card["classes"]),
        digest=storage.digest([card["sha256"], card["architecture"]]),
        device=device,
        class_names=card["classes"],
        class_ids=card["class_ids"],
        card=card | {"source": str(folder), "format": "robustsign"},
        files=[folder / "model.json", weights],
        pictures={path.name: path.read_bytes() for path in folder.glob("*.png")},
    )
