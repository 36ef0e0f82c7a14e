"""Our own models as ONNX files."""

import json
import warnings
from io import BytesIO
from pathlib import Path

import onnx
import torch
from torch import nn

from robustsign.classifiers.formats.adapters import agreement, probe_images
from robustsign.classifiers.formats.onnx_files import EXPORT_KEY, EXPORTED_FACTS, OnnxModel
from robustsign.core import storage
from robustsign.core.errors import InputError, RunError
from robustsign.models.model import Model


def export_onnx(model: Model, path: Path) -> None:
    """The file takes any number of RGB images in 0..1, and names its classes in its metadata."""
    network, probe, file = model.target.judge, probe_images(model.target.size), BytesIO()
    if not model.is_ours or not isinstance(network, nn.Module):
        raise InputError(f"{model.name} was not trained by robustsign, and only those models can be exported.")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (probe[:2].contiguous(),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["scores"],
            dynamic_axes={"images": {0: "batch"}, "scores": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue())
    facts = {key: model.card.get(key) for key in EXPORTED_FACTS}
    onnx.helper.set_model_props(graph, {EXPORT_KEY: json.dumps(facts)})
    with storage.atomically(path) as partial:
        partial.write_bytes(graph.SerializeToString())
        # One image may differ: rounding can tip a hard vote.
        if agreement(OnnxModel(partial).network(probe)["scores"], network(probe)) < 1 - 1.5 / len(probe):
            raise RunError(f"The export of {model.name} scores otherwise than the model, so it was not written.")
