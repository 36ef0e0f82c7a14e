"""A quick look for wrong preprocessing, before it passes for a weak model. It only ever warns."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide
from robustsign.data.dataset import Dataset
from robustsign.data.sampling import stratified_order
from robustsign.models.model import Model

_IMAGES = 200
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.no_grad()
def preprocessing_warnings(model: Model, dataset: Dataset, tested: np.ndarray, outputs: np.ndarray) -> list[str]:
    """`tested` are the images that may be used, and `outputs` the model's output for each class of the data."""
    sample = stratified_order(dataset, tested, 0)[:_IMAGES]
    clean = to_floats(dataset.pixels(sample, model.target.size, model.framing), model.device)
    labels = torch.from_numpy(outputs[dataset.labels[sample]]).to(model.device)

    def right(images: Tensor) -> Tensor:
        return torch.cat([decide(model.target.judge(part)) for part in images.split(32)]) == labels

    stated = right(clean)
    accuracy, warnings = stated.float().mean().item(), []
    others = {advice: right(images) for advice, images in _alternatives(model, clean)}
    for advice, other in sorted(others.items(), key=lambda item: -int(item[1].sum())):
        won, lost = int((other & ~stated).sum()), int((stated & ~other).sum())
        if won - lost >= 0.05 * len(stated) and bdtr(lost, won + lost, 0.5) < 0.01:  # a sign test
            warnings.append(
                f"{model.name} scores {other.float().mean():.0%} {advice}, against {accuracy:.0%} as stated, "
                f"on {len(stated)} images. Nothing was switched: check the model's preprocessing."
            )
            break
    if accuracy <= 1 / model.outputs + 0.1:
        warnings.append(
            f"{model.name} is near chance on clean images ({accuracy:.0%}). "
            "Check --classes, --input-range, --bgr, --mean, --std and --crop."
        )
    return warnings


def _alternatives(model: Model, images: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Each flag, with the images that have its effect under the stated preprocessing."""
    stated = model.card["preprocessing"]
    other_range = 256 - stated["input_range"]
    rescaled, ranged = images * other_range / stated["input_range"], f"with --input-range {other_range}"
    yield ranged, rescaled
    if not stated["grey"]:
        flipped = "without --bgr" if stated["bgr"] else "with --bgr"
        yield flipped, images.flip(1)
        yield f"{ranged} and {flipped}", rescaled.flip(1)
    if stated["input_range"] == 1 and not any(stated["mean"]):
        yield "with --mean 0.5 --std 0.5", 2 * images - 1
        mean, std = (images.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
        yield "with --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", (images - mean) / std
