"""python -m benchmarks [NAME...]: prints a Markdown table, and fails if any outcomes disagree."""

import argparse
import logging
import os
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.common import BENCHMARKS, ON_REQUEST, Setup, processor_name
from robustsign.core.allocator import keep_freed_memory
from robustsign.core.devices import choose_device, describe_device
from robustsign.core.errors import InputError


def main() -> int:
    for file in sorted(Path(__file__).parent.glob("[!_]*.py")):
        import_module(f"benchmarks.{file.stem}")
    every = BENCHMARKS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(every)}")
    parser.add_argument("--run", type=Path, default=Path("runs/default"), help="a run made by `robustsign run`")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, as on a busy machine")
    arguments, real_data = parser.parse_args(), os.environ.get("ROBUSTSIGN_TEST_DATA")
    if unknown := set(arguments.names) - every.keys():
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    logging.getLogger("robustsign").setLevel(logging.ERROR)
    keep_freed_memory()  # for the peers too
    device, agreed = choose_device(arguments.device), True
    setup = Setup(arguments.run, Path(real_data) if real_data else None, str(device), arguments.cpu_time)
    print(f"{processor_name()}; {describe_device(device)}; {'processor' if setup.cpu_time else 'wall'} time\n")
    print(f"| Work | Ours | Peer | Peer's time | Ratio | Target | Outcome |\n{'|---' * 7}|")
    for name in arguments.names or BENCHMARKS:
        try:
            for row in every[name](setup):
                print(row, flush=True)
                agreed &= row.agrees
        except InputError as error:
            parser.error(f"{name}: {error} Most benchmarks need a finished `robustsign run`: name it with --run.")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
