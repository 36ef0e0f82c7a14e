"""A detector of coloured squares whose every answer can be worked out by hand, and frames for it."""

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from tests.helpers import save_onnx

SIDE, SIGN, GREY = 224, 24, 114
NAMES = ("red", "green", "blue")
# A square's contrast is the grey levels by which one channel leads the others. Its score is 0.25 at this one.
LEAST_CONTRAST, _GAIN = 80.5, 0.15


class Squares(nn.Module):
    """Each cell of three grids proposes a box of three cells a side, scored by the mean contrast in it."""

    def __init__(self, layout="v8", side=SIDE):
        super().__init__()
        self.layout, boxes = layout, []
        for stride in (8, 16, 32):
            y, x = (torch.stack(torch.meshgrid([torch.arange(side // stride)] * 2, indexing="ij")) + 0.5).flatten(1)
            boxes.append(stride * torch.stack([x, y, torch.full_like(x, 3), torch.full_like(x, 3)]))
        self.register_buffer("boxes", torch.cat(boxes, 1)[None])
        self.register_buffer("contrast", 255 * (1.5 * torch.eye(3) - 0.5)[..., None, None])

    def forward(self, frames):
        contrast = functional.conv2d(frames, self.contrast)
        means = [functional.avg_pool2d(contrast, 3 * stride, stride, stride) for stride in (8, 16, 32)]
        scores = (
            torch.cat([mean.flatten(2) for mean in means], 2).sub(LEAST_CONTRAST).mul(_GAIN).sub(np.log(3)).sigmoid()
        )
        boxes = self.boxes + 0 * scores[:, :1]
        if self.layout == "v5":
            return torch.cat([boxes, scores.amax(1, True).sqrt(), scores.sqrt()], 1).transpose(1, 2)
        if self.layout == "nms-free":
            best, classes = scores.max(1, keepdim=True)
            corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
            return torch.cat([corners, best, classes.float()], 1)[0, :, best[0, 0].topk(30).indices].T[None]
        return torch.cat([boxes, scores.amax(1, True) if self.layout == "one-class" else scores], 1)


def save_detector(path, model, names=NAMES):
    """With its names as Ultralytics writes them."""
    saved = onnx.load(save_onnx(model, path, torch.zeros(1, 3, SIDE, SIDE)))
    onnx.helper.set_model_props(saved, {"names": repr(dict(enumerate(names)))} if names else {})
    onnx.save(saved, path)
    return path


def save_frames(folder, frames, scale=1):
    """Each frame is a list of squares: a column from 0 to 4, a colour, a contrast, and a label or None.

    They are 224×128 px times `scale`, so the detector pads them. gt.txt lists the squares that have a label.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, squares in enumerate(frames):
        pixels = np.full((128, SIDE, 3), GREY, np.uint8)
        pixels[-1, number % SIDE] = 0  # so that no two frames are the same
        for column, colour, contrast, label in squares:
            left, top = 16 + 40 * column, 48
            pixels[top : top + SIGN, left : left + SIGN, colour] += contrast
            corners = [scale * edge for edge in (left, top, left + SIGN, top + SIGN)]
            rows += [] if label is None else [";".join(map(str, [f"f{number}.png", *corners, NAMES[label]]))]
        Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1)).save(folder / f"f{number}.png", compress_level=1)
    (folder / "gt.txt").write_text("\n".join(rows))
    return folder
