"""python -m benchmarks.gpu: every GPU figure of the docs in one run, which needs no network.

Each row is written as soon as it is measured. A part that fails costs no other, and none starts after eight minutes.
"""

import argparse
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import robustsign
from benchmarks.common import Row, Setup
from benchmarks.pretend_cuda import pretend_cuda
from benchmarks.syncs import syncs
from benchmarks.training import training_speeds
from robustsign.cli.app import app
from robustsign.core.allocator import keep_freed_memory

_ROOT = Path(__file__).parents[1]
_HEADER = f"| Work | Ours | Peer | Peer's time | Ratio | Target | Outcome |\n{'|---' * 7}|"
_LAST_START = 480  # seconds
_END = 580  # seconds


@dataclass(frozen=True)
class Size:
    config: Path | None = None  # None is the quick profile
    side: int = 224  # of the images of ResNet-18
    images: int = 32
    steps: int = 1000
    speed_settings: Sequence[str] = ("mixed_precision", "compile")


_REHEARSAL = Size(
    _ROOT / "robustsign/example/assets/rehearsal.toml", side=8, images=1, steps=10, speed_settings=["mixed_precision"]
)


def _command(*arguments: object) -> int:
    """Run a command in this process, which alone has the pretend device."""
    return app([str(argument) for argument in arguments], "robustsign", standalone_mode=False) or 0


def _whole_run(setup: Setup, size: Size) -> Iterator[Row]:
    flags = (
        "--run",
        setup.run,
        "--device",
        setup.device,
        "--quiet",
        *(("--config", size.config) if size.config else ()),
    )
    seconds, status = setup.timed(partial(_command, "run", *flags))
    yield Row(
        f"`robustsign run`, {size.config.name if size.config else 'quick profile'}",
        f"exit status {status}",
        status == 0,
        seconds,
    )
    for folder in sorted((setup.run / "models").iterdir()):
        card = setup.own_model(folder.name).card
        outcome = f"{card['training']['steps']:,} steps, validation accuracy {card['validation_accuracy']:.3f}"
        yield Row(f"Of that, training {folder.name}", outcome, ours=card["training"]["seconds"])
    status = _command("replay", setup.run, "--device", "cpu")
    yield Row("Its examples, replayed on the CPU", "not all are confirmed" if status else "all confirmed", status == 0)


def _resnet(setup: Setup, size: Size) -> Iterator[Row]:
    """Make a ResNet in which one class always wins. Every image then survives, which is the costliest case."""
    from torchvision.models import resnet18

    torch.manual_seed(0)
    network = resnet18(num_classes=8).eval()
    network.fc.bias.data[0] = 200
    model = robustsign.load_model(network, image_size=size.side, device=setup.device)
    signs = robustsign.load_dataset(setup.run / "dataset")
    data = signs.pixels(signs.indices("test")[: size.images], model.size), [0] * size.images
    torch.cuda.reset_peak_memory_stats()
    seconds, results = setup.timed(partial(robustsign.evaluate, model, data, device=setup.device, config=size.config))
    survivors = min(int(figure.correct.sum()) for figure in results.figures)
    outcome = f"{survivors} survive all; {torch.cuda.max_memory_allocated() / 1e9:.1f} GB of the GPU's memory"
    yield Row(f"`--suite all`, ResNet-18 at {size.side} px, {size.images} images", outcome, ours=seconds)


def _tests(deadline: float) -> Iterator[Row]:
    command = [sys.executable, "-m", "pytest", "-q", "--dist=load", "tests/robustsign/test_gpu.py"]
    done = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, timeout=deadline - time.monotonic())
    print(done.stdout, done.stderr)
    yield Row("The GPU tests", done.stdout.strip().rpartition("\n")[2], done.returncode == 0)


def _measured(parts: dict[str, Callable[[], Iterator[Row]]], last_start: float) -> Iterator[Row]:
    for name, part in parts.items():
        if time.monotonic() > last_start:
            yield Row(name, "not measured: the time was up", agrees=False)
            continue
        try:
            yield from part()
        except Exception as error:  # a loan of a GPU is too short to stop at the first fault
            traceback.print_exc()
            yield Row(name, f"not measured: {type(error).__name__}", agrees=False)


def _write_figures(setup: Setup, size: Size, output: Path) -> bool:
    """Whether all went well."""
    started = time.monotonic()
    is_real = size is not _REHEARSAL
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        "`robustsign run`": partial(_whole_run, setup, size),
        "ResNet-18": partial(_resnet, setup, size),
        "Syncs": partial(syncs, setup),
        "Speed settings": partial(training_speeds, setup, size.steps, size.speed_settings),
    }
    if is_real:
        parts["The GPU tests"] = partial(_tests, started + _END)
    machine = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, robustsign {robustsign.__version__}"
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w", buffering=1, encoding="utf-8") as file:
        print(f"# GPU figures\n\nWritten by `make gpu` on {machine}.\n\n{_HEADER}", file=file)
        agreed = True
        for row in _measured(parts, started + _LAST_START if is_real else torch.inf):
            print(row, file=file)
            agreed &= row.agrees
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="default: docs/gpu.md, or runs/gpu.md for a rehearsal")
    parser.add_argument("--dataset", type=Path, help="RUN/dataset of `robustsign render`, where PyBullet is lacking")
    parser.add_argument("--rehearse", action="store_true", help="at a tiny size on a pretend GPU: times mean nothing")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("there is no CUDA GPU here. --rehearse tries the run on a pretend one.")
    if arguments.dataset and not (arguments.dataset / "dataset.json").is_file():
        parser.error(f"{arguments.dataset} has no dataset.json.")
    output = arguments.output or _ROOT / ("runs/gpu.md" if arguments.rehearse else "docs/gpu.md")
    keep_freed_memory()
    with TemporaryDirectory() as run, pretend_cuda() if arguments.rehearse else nullcontext():
        if arguments.dataset:
            shutil.copytree(arguments.dataset, Path(run, "dataset"))
        agreed = _write_figures(Setup(Path(run), None, "cuda"), _REHEARSAL if arguments.rehearse else Size(), output)
    print(f"{output.read_text(encoding='utf-8')}\nWritten to {output}.")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
