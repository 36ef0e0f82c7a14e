"""Our own models as folders: model.json says what to build, weights.safetensors fills it."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from robustsign.attacks.target import Target, TwoStage
from robustsign.classifiers.cnn import NETWORKS
from robustsign.classifiers.encoders import Encoder, HardenedEncoder, Sloped, SteppedEncoder
from robustsign.classifiers.fsr import Fsr
from robustsign.classifiers.heads import HEADS, LatentHead
from robustsign.classifiers.kemlp import Kemlp, KnowledgeRule
from robustsign.classifiers.layers import fold_batch_norms
from robustsign.classifiers.spn import Spn
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.models.card import OURS, Card
from robustsign.models.graphs import Graph
from robustsign.models.model import Classifier

Spec = Mapping[str, Any]
_GRAPH_PLACES = {"encoder.onnx": "trunk.", "head.onnx": "head.classifier."}  # within the network
_open_trunks: WeakValueDictionary[tuple[str, torch.device], nn.Module] = WeakValueDictionary()


def _vae(spec: Spec, classes: int, side: int, graphs: Mapping[str, nn.Module]) -> nn.Module:
    latents = list(spec["reads"].values())
    if "encoder.onnx" in graphs:
        encoder = graphs["encoder.onnx"]
    elif width := spec.get("hardened_width"):
        encoder = HardenedEncoder(spec["latents"], width, spec.get("normalised", True), spec.get("network", "plain"))
    elif "levels" in spec:
        encoder = SteppedEncoder(spec["latents"], spec["stepped_latents"], spec["levels"], spec.get("normalised", True))
    else:
        encoder = Encoder(side, spec["latents"])
    if "head.onnx" in graphs:
        head = graphs["head.onnx"]
    elif spec["head"] == "spn":
        head = Spn(spec["circuits"], spec["priors"])
    else:
        head = HEADS[spec["head"]](len(latents), classes)
    return TwoStage(encoder, LatentHead(latents, head))


def build(card: Spec, graphs: Mapping[str, nn.Module] | None = None) -> nn.Module:
    """The network that a card describes, untrained. `graphs` are the parts of it that a user wrote."""
    spec = card["architecture"]
    classes = len(card["classes"])
    normalised = spec.get("normalised", False)
    match spec["name"]:
        case "vae":
            return _vae(spec, classes, card["size"], graphs or {})
        case "cnn":
            return NETWORKS[spec.get("network", "plain")](classes, spec["width"], normalised)
        case "fsr":
            return Fsr(classes, spec["width"], normalised)
        case "kemlp":
            rules = [KnowledgeRule(**rule) for rule in spec["rules"]]
            return Kemlp(
                classes, spec["width"], rules, spec["segmented"], spec.get("original_layers", False), normalised
            )
    raise KeyError(spec["name"])


def _graphs(folder: Path, card: Spec) -> dict[str, Graph]:
    digests = card["architecture"].get("graphs", {})
    paths = [folder / name for name in _GRAPH_PLACES if name in digests]
    for path in paths:
        if not path.is_file() or storage.file_digest(path) != digests[path.name]:
            raise storage.damaged(path, folder)
    return {path.name: Graph(path) for path in paths}


def _fill(network: nn.Module, tensors: Mapping[str, Tensor], graphs: Iterable[str]) -> None:
    """Loads the weights. A graph holds its own: the file has them too, under the names of the user's code."""
    places = tuple(_GRAPH_PLACES[name] for name in graphs)
    kept = {key: value for key, value in network.state_dict().items() if key.startswith(places)}
    network.load_state_dict(kept | {key: value for key, value in tensors.items() if not key.startswith(places)})


def open_saved(folder: Path, device: torch.device) -> Classifier:
    if not any(folder.glob("model.json")) and not any(folder.glob("weights.safetensors")):
        raise InputError(f"{folder} is not a saved model: it has no model.json. Saved models are in RUN/models/NAME.")
    card = storage.read_json(folder / "model.json", "model")
    weights = folder / "weights.safetensors"
    tensors, _ = storage.read_tensors(weights, "weights")
    if storage.file_digest(weights) != card.get("sha256"):
        raise storage.damaged(weights)
    try:
        graphs = _graphs(folder, card)
        network = build(card, graphs)
        _fill(network, tensors, graphs)
    except (KeyError, TypeError, RuntimeError) as error:
        raise storage.damaged(folder / "model.json") from error
    fold_batch_norms(network.eval())
    network.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if isinstance(network, TwoStage):
        # Heads that hold the very same encoder object share its passes.
        graph = card["architecture"].get("graphs", {}).get("encoder.onnx")
        weights_key = graph or storage.tensor_digest(network.trunk.state_dict())
        network.trunk = _open_trunks.setdefault((weights_key, device), network.trunk)
    size = card["size"], card["size"]
    if isinstance(network, Kemlp):
        target = Target(
            network, size, (network.soft, network.main), faithful=False, traceable=network, graded=network.graded
        )
    elif isinstance(network, TwoStage) and isinstance(network.trunk, SteppedEncoder):
        sloped = TwoStage(Sloped(network.trunk), network.head)
        graded = partial(network.trunk.graded, network.head)
        target = Target(network, size, (sloped, network), faithful=False, traceable=network, graded=graded)
    else:
        target = Target(network, size, (network,), traceable=network)
    return Classifier(
        name=folder.resolve().name,
        target=target,
        outputs=len(card["classes"]),
        digest=storage.digest([card["sha256"], card["architecture"]]),
        device=device,
        class_names=card["classes"],
        class_ids=card["class_ids"],
        card=cast(Card, card | {"source": str(folder), "format": OURS}),
        files=[folder / "model.json", weights, *(folder / name for name in graphs)],
        pictures={path.name: path.read_bytes() for path in folder.glob("*.png")},
    )
