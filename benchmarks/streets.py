"""Street scenes: how fast they render, and whether what a model learns from them carries over to photos."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import robustsign
from benchmarks.common import NO_DATA, Row, Setup, benchmark
from benchmarks.scaling import measured
from robustsign.attacks.pixels import to_floats
from robustsign.data.photos.decoding import open_photo
from robustsign.models.model import Classifier

# Each kind with our class for it, and GTSRB's class ids.
_GERMAN_SIGNS = {
    ("GTSRB stop signs", "stop"): [14],
    ("GTSRB warning triangles", "warning"): [11, *range(18, 32)],
    ("GTSRB speed limits", "speed_limit"): [*range(6), 7, 8],
}


@benchmark("streets")
def rendering(setup: Setup) -> Iterator[Row]:
    for scenes in (100, 1000):
        with TemporaryDirectory() as run:
            seconds, peak = measured(
                "render", "--train-scenes", 0, "--val-scenes", 0, "--test-scenes", scenes, "--run", run
            )
        yield Row(
            f"{8 * scenes:,} street images",
            f"{8 * scenes / seconds:.0f} a second, {peak:.2f} GB; target 100",
            ours=seconds,
        )


@benchmark("photos", on_request=True)
def real_photos(setup: Setup) -> Iterator[Row]:
    """How many each model of the run reads rightly. The odd-numbered US signs are for development."""
    if not setup.real_data:
        yield Row("Real photos", NO_DATA)
        return
    files = [path for path in (setup.real_data / "us-stop/stop").glob("*.png") if int(path.stem) % 2 == 0]
    german = robustsign.load_dataset(setup.real_data / "GTSRB/Final_Test")
    ids = np.array(german.class_ids)[german.labels]
    photos = {("US stop signs", "stop"): [open_photo(path) for path in files]}
    photos |= {
        name: [german.read(int(i)) for i in np.flatnonzero(np.isin(ids, own))] for name, own in _GERMAN_SIGNS.items()
    }
    for folder in sorted(Path(setup.run, "models").iterdir()):
        model = setup.own_model(folder.name)
        for (kind, label), own in photos.items():
            yield Row(f"{kind}, {model.name}", f"{_read_as(label, model, own)} of {len(own)} read as {label}")


def _read_as(label: str, model: Classifier, photos: Sequence[Image.Image]) -> int:
    pixels = np.array([photo.resize(model.size, Image.Resampling.BILINEAR) for photo in photos])
    return int((model(to_floats(pixels)).argmax(1) == list(model.class_names or ()).index(label)).sum())
