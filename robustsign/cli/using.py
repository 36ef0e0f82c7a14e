"""The commands that use a model outside a test: predict and export."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from robustsign.attacks.noise.square import as_logits
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide
from robustsign.cli.context import Context
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError
from robustsign.data.photos import open_photo


@torch.no_grad()
def predict(context: Context, photos: Sequence[Path], sources: Sequence[str]) -> None:
    models, rows = context.open_models(sources), []
    for path in photos:
        photo = open_photo(path)
        for model in models:
            resized = model.framing.image(photo, model.target.size)
            scores = model(to_floats(np.array(resized)[None]))
            output = int(decide(scores))
            name = "no answer" if output < 0 else model.class_names[output] if model.class_names else output
            rows.append((path, model.name, name, f"{as_logits(scores).softmax(1)[0, output]:.3f}"))
    print_table(("photo", "model", "class", "softmax score"), rows)


def export(context: Context, sources: Sequence[str], output: Path | None) -> None:
    from robustsign.models.export import export_onnx

    context.device = torch.device("cpu")
    models = context.open_models(sources)
    if output and not output.is_dir() and len(models) > 1:
        raise InputError(f"{output} can hold one model, and {len(models)} were chosen. Name one with --model.")
    for model in models:
        path = (
            output
            if output and not output.is_dir()
            else (output or context.run.folder / "exports") / f"{model.name}.onnx"
        )
        export_onnx(model, path)
        say(f"Wrote {path}")
