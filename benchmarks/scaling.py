"""Whole commands: their start-up, and how time and memory grow with the number of images."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.common import Row, Setup, benchmark


def measured(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    start = time.perf_counter()
    # Through a small launcher, because a child's peak memory starts at that of its parent.
    launcher = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-S", "-c", launcher, sys.executable, "-m", "robustsign", *map(str, arguments)]
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e6)


@benchmark("commands")
def commands(setup: Setup) -> Iterator[Row]:
    yield Row("`robustsign --help`", "target 0.5 s", ours=min(measured("--help")[0] for _ in range(3)))
    seconds = min(measured("run", "--run", setup.run, "--device", setup.device)[0] for _ in range(2))
    yield Row("A finished `robustsign run` again", "target 10 s", ours=seconds)
    seconds, _ = measured("report", setup.run)
    yield Row(
        "`robustsign report`",
        f"{(setup.run / 'report.html').stat().st_size / 1e6:.1f} MB; targets 20 s, 10 MB",
        ours=seconds,
    )


def _corruptions_on(setup: Setup, count: int) -> tuple[float, float]:
    """Clean and all 15 corruptions, on a folder of `count` PNG files, with a tiny model so that ours is the cost."""
    with TemporaryDirectory() as folder:
        rng, data = np.random.default_rng(0), Path(folder, "data")
        for index in range(count):
            (data / str(index % 3)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(
                data / f"{index % 3}/{index}.png", compress_level=0
            )
        model = Path(folder, "model.py")
        model.write_text(
            "from torch import nn\ndef load(): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())"
        )
        flags = "--suite", "corruptions", "--limit", count, "--device", setup.device, "--run", Path(folder, "run")
        return measured("attack", "--model", f"{model}:load", "--data", data, *flags)


def _growth(setup: Setup, count: int) -> Row:
    (small, small_peak), (large, large_peak) = _corruptions_on(setup, count // 10), _corruptions_on(setup, count)
    outcome = (
        f"{large / small:.1f}× the time and {large_peak / small_peak:.2f}× the memory ({large_peak:.2f} GB) of a tenth"
    )
    return Row(f"15 corruptions on {count:,} files", outcome, ours=large)


@benchmark("scaling")
def ten_times_the_images(setup: Setup) -> Iterator[Row]:
    yield _growth(setup, 10_000)


@benchmark("large", on_request=True)
def hundred_thousand_images(setup: Setup) -> Iterator[Row]:
    yield _growth(setup, 100_000)
