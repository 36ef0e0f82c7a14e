"""`replay` on a bundle of evidence."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from robustsign.cli.context import Context
from robustsign.cli.failures import OTHER_FAILURE
from robustsign.cli.terminal import say
from robustsign.core import storage
from robustsign.core.errors import InputError, first_line, some
from robustsign.core.run import Run
from robustsign.report.bundle import unpack
from robustsign.report.bundle_check import check
from robustsign.report.wording import counted
from robustsign.results.results import Results
from robustsign.results.verdicts import overall

_MOST_SHOWN = 30
_NO_SIGNATURE = (
    "This is no signature: whoever edits the outcomes and packs them anew passes this check. Against that, compare "
    "the hash with one that was filed elsewhere, and run a sample again with --model and --data."
)


def replay_bundle(context: Context, file: Path, sources: Sequence[str]) -> int:
    if bool(sources) != bool(context.settings.data.path):
        raise InputError("To run a sample again, give both --model and --data.")
    with TemporaryDirectory(prefix="robustsign-") as temporary:
        folder = Path(temporary) / "bundle"
        differences = [f"{name!r} is no part of a bundle, and was not unpacked." for name in unpack(file, folder)]
        say(f"{file}: SHA-256 {storage.file_digest(file)}")
        try:
            checked = check(folder, Path(temporary) / "derived")
        except (LookupError, ValueError, TypeError, AttributeError, FileNotFoundError) as error:
            cause = first_line(error).replace(f"{folder}/", "").partition(" Restore")[0]
            return _concluded([*differences, f"Its results cannot be read ({cause})."])
        differences += checked.differences
        verdict = f", and the verdict is {overall(checked.verdicts).upper()}" if checked.verdicts else ""
        figures, verdicts = counted(len(checked.results.figures), "figure"), counted(len(checked.verdicts), "verdict")
        say(f"Derived {figures} and {verdicts} again{verdict}.")
        if checked.other_release:
            say(f"Release {checked.other_release} wrote it, so the reports' words were checked by their hashes alone.")
        if sources and not differences:
            context.run = Run(Path(temporary) / "run")  # for what reading the data keeps
            differences += _run_again(context, folder, checked.results, sources)
    return _concluded(differences)


def _run_again(context: Context, folder: Path, results: Results, sources: Sequence[str]) -> list[str]:
    from robustsign.cli.checking import reopened, replayed
    from robustsign.evaluation.resampling import resample

    if not context.settings.model.classifier and any("classifier" in card for card in results.info["models"].values()):
        raise InputError("A classifier read what this detector found. Name that too, with --classifier.")
    models = reopened(context, folder, results, sources)
    reading = {key: results.info["settings"]["data"][key] for key in ("crop", "skip_bad")}
    dataset = context.dataset(context.settings.data.model_copy(update=reading))
    sample = resample(results, models, dataset, context.settings.attack.threat)
    rows, faults = replayed(context, folder, results, models, trusts_results=False)
    say(f"Ran {sample.repeated:,} outcomes again, and showed the model {sum(row[2] for row in rows):,} saved failures.")
    if sample.left_out:
        names = some(dict.fromkeys(sample.left_out), 20)
        say(f"Not run again, as that takes the whole sample, a file of the user's or the same release: {names}.")
    return [*sample.faults, *(f"{fault}." for fault in faults)]


def _concluded(differences: Sequence[str]) -> int:
    for difference in differences[:_MOST_SHOWN]:
        say(f"DIFFERS: {difference}")
    if differences:
        say(f"The bundle fails its check, in {len(differences):,} {'place' if len(differences) == 1 else 'places'}.")
        return OTHER_FAILURE
    say(f"Nothing differs. {_NO_SIGNATURE}")
    return 0
