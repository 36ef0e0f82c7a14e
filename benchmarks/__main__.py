"""python -m benchmarks [NAME...]: prints a Markdown table, and fails if any outcomes disagree."""

import argparse
import logging
import os
import sys
from pathlib import Path

from benchmarks import corruptions, linf, metrics, scaling, stickers, streets, training
from benchmarks.common import Setup
from robustsign.core.allocator import keep_freed_memory
from robustsign.core.devices import choose_device, describe_device

BENCHMARKS = {
    "corruptions": corruptions.against_imagecorruptions,
    "pgd": linf.pgd,
    "cascade": linf.cascade,
    "stickers": stickers.against_full_passes,
    "training": training.against_plain_loop,
    "gpu-training": training.speed_settings,
    "metrics": metrics.all_metrics,
    "streets": streets.rendering,
    "commands": scaling.commands,
    "scaling": scaling.ten_times_the_images,
}
BY_NAME = {
    "strength": linf.strength,
    "large": scaling.hundred_thousand_images,
    "boosting": metrics.against_boosting,
    "photos": streets.real_photos,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS | BY_NAME)}")
    parser.add_argument("--run", type=Path, default=Path("runs/default"), help="a run made by `robustsign run`")
    parser.add_argument("--device", default="auto")
    arguments, real_data = parser.parse_args(), os.environ.get("ROBUSTSIGN_TEST_DATA")
    if unknown := set(arguments.names) - (BENCHMARKS | BY_NAME).keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    if not (arguments.run / "models").is_dir():
        parser.error(f"{arguments.run} has no models: make them with `robustsign run`")
    logging.getLogger("robustsign").setLevel(logging.ERROR)
    keep_freed_memory()  # for the peers too
    device, agreed = choose_device(arguments.device), True
    setup = Setup(arguments.run, Path(real_data) if real_data else None, str(device))
    print(
        f"{describe_device(device)}\n\n| Work | Ours | Peer | Peer's time | Ratio | Target | Outcome |\n{'|---' * 7}|"
    )
    for name in arguments.names or BENCHMARKS:
        for row in (BENCHMARKS | BY_NAME)[name](setup):
            print(row, flush=True)
            agreed &= row.agrees
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
