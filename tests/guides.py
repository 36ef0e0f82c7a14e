"""Runs the commands of guides as they are written, in the working folder, with the robustsign on the PATH.

Usage: python tests/guides.py NAME...
"""

import re
import subprocess
import sys
from pathlib import Path

GUIDES = Path(__file__).parents[1] / "docs/guides"


def follow(name, folder):
    """A command must exit with 0, or with the status that its comment names. Return the folder that it ends in."""
    blocks = re.findall(r"```sh\n(.*?)```", (GUIDES / f"{name}.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    for line in "".join(blocks).splitlines():
        if line.startswith("cd "):
            folder = folder / line.split()[1]
            continue
        expected = re.search(r"# .*exits with (\d)", line)
        done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
        assert done.returncode == (int(expected[1]) if expected else 0), f"{line}\n{done.stdout}\n{done.stderr}"
    return folder


if __name__ == "__main__":
    place = Path.cwd()
    for guide in sys.argv[1:]:
        place = follow(guide, place)
        print(f"Followed the guide {guide}.")
