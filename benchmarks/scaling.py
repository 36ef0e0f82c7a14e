"""Whole commands: their start-up, and how time and memory grow with the number of images."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import Row, Setup, benchmark

NO_RELEASE = "not measured: ROBUSTSIGN_RELEASE is not set"


def release_checkout() -> Path | None:
    release = os.environ.get("ROBUSTSIGN_RELEASE")
    if release and not Path(release, "robustsign/__main__.py").is_file():  # or Python would run this version again
        raise SystemExit(f"ROBUSTSIGN_RELEASE must name a checkout of robustsign, and {release} is none.")
    return Path(release) if release else None


def measured(*arguments: object, checkout: Path | None = None) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB. `checkout` holds another version of robustsign to run."""
    start = time.perf_counter()
    # Through a small launcher, because a child's peak memory starts at that of its parent.
    launcher = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-S", "-c", launcher, sys.executable, "-m", "robustsign", *map(str, arguments)]
    peak = int(subprocess.run(command, cwd=checkout, check=True, capture_output=True).stdout)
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


@benchmark("release", on_request=True)
def against_a_release(setup: Setup) -> Iterator[Row]:
    """A whole quick run, and the same by the checkout that ROBUSTSIGN_RELEASE names."""
    work = "`robustsign run`, quick profile"
    if not (release := release_checkout()):
        yield Row(work, NO_RELEASE)
        return

    def whole_run(checkout: Path) -> tuple[float, pd.DataFrame]:
        with TemporaryDirectory() as run:
            command = partial(measured, "run", "--run", run, "--device", setup.device, checkout=checkout)
            seconds, _ = setup.timed(command)
            return seconds, pd.read_csv(Path(run, "results.csv"), index_col=["model", "condition"])

    (seconds, ours), (peer, theirs) = whole_run(Path(__file__).parents[1]), whole_run(release)
    same_samples = ours.n.reindex(theirs.index).equals(theirs.n)
    loss = 100 * (theirs.accuracy - ours.accuracy).xs("clean", level="condition").max()
    outcome = f"{'the same' if same_samples else 'other'} samples; clean accuracy fell by at most {loss:.1f} points"
    yield Row(work, outcome, same_samples and loss <= 1, seconds, peer, "the release", 1.5)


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
