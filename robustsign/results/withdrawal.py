"""Takes a folder's verdict out of sight while a command works there, so that none outlives a failure or a kill."""

from pathlib import Path

from robustsign.core import storage
from robustsign.core.run import Run

REPORTS = ("report.html", "report.md")
OUTDATED = ".outdated"  # marks results that a command set out to replace
UNFINISHED_JUNIT = b"""<?xml version="1.0" encoding="utf-8"?>
<testsuites>
  <testsuite name="robustsign" tests="1" failures="0" errors="1">
    <testcase classname="robustsign" name="The command finished">
      <error type="unfinished" message="There is no verdict.">The last command did not finish. Repeat it.</error>
    </testcase>
  </testsuite>
</testsuites>
"""


def hidden(report: Path) -> Path:
    return report.with_name(f".withdrawn-{report.name}.txt")


def withdraw_verdict(folder: Path, replaces_results: bool) -> None:
    if not (folder / "results.json").is_file():
        return
    with Run(folder).locked():
        if (junit := folder / "junit.xml").is_file():
            junit.unlink()  # first, as that works on a full disk too
            for report in (folder / name for name in REPORTS):
                if report.is_file():
                    report.replace(hidden(report))
            storage.write_bytes(junit, UNFINISHED_JUNIT)
        if replaces_results:
            (folder / OUTDATED).touch()
