"""Stands in for a camera unit on a test rig: it looks at each picture of a handout, and notes what it reads.

Usage: python rig.py FOLDER
"""

import csv
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

table = Path(sys.argv[1]) / "answers.csv"
session = onnxruntime.InferenceSession(Path(__file__).with_name("supplier.onnx"))
rows: list[tuple[str, object]] = [("file", "answer")]
for row in csv.DictReader(table.read_text().splitlines()):
    pixels = np.asarray(Image.open(table.parent / row["file"]), np.float32).transpose(2, 0, 1) / 255
    (scores,) = session.run(None, {session.get_inputs()[0].name: pixels[None]})
    rows.append((row["file"], scores.argmax()))
with table.open("w", newline="") as file:
    csv.writer(file).writerows(rows)
