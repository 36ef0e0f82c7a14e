"""The `report` command, and what `attack` prints at its end."""

from collections.abc import Sequence
from pathlib import Path

from robustsign.cli.context import Context
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError
from robustsign.core.run import Run
from robustsign.report.wording import percent, span
from robustsign.report.writing import write_report
from robustsign.results.comparisons import compare_runs
from robustsign.results.files import load_results
from robustsign.results.requirements import Requirement, read_requirements
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.verdicts import EXIT_STATUS, overall

_MODELS_PER_TABLE = 4  # to fit a terminal


def report(context: Context, folders: Sequence[Path]) -> int:
    if len(folders) > 2:
        raise InputError("Give one run folder, or two to compare: the old one, then the new one.")
    path = context.settings.attack.require
    requirements = read_requirements(Path(path)) if path else None
    runs = [load_results(folder) for folder in folders]
    with Run(folders[-1]).locked():
        return present(runs[-1], folders[-1], requirements, (folders[0], runs[0]) if len(runs) == 2 else None)


def present(
    results: Results,
    folder: Path,
    requirements: Sequence[Requirement] | None = None,
    earlier: tuple[Path, Results] | None = None,
) -> int:
    """Write the report, print its gist, and return the exit status."""
    changes = compare_runs(earlier[1], results) if earlier else []
    verdicts = write_report(results, folder, requirements, changes, str(earlier[0]) if earlier else "")
    if earlier:
        rows = [
            (
                c.second.model,
                c.second.condition,
                c.n,
                percent(c.first_accuracy),
                percent(c.second_accuracy),
                f"{c.p_value:.2g}",
                c.change + " (unreliable)" * (not c.reliable),
            )
            for c in changes
        ]
        print_table(("model", "condition", "n", "old", "new", "p (Holm)", "change"), rows)
    else:
        _print_figures(results)
    for verdict in verdicts:
        say(f"{verdict.wording.upper()}: {verdict.model}, {verdict.requirement.title}. {verdict.explanation}")
    say(f"Report: {folder / 'report.html'}")
    return EXIT_STATUS[overall(verdicts)]


def _print_figures(results: Results) -> None:
    headline = results.headline()
    for start in range(0, len(results.models), _MODELS_PER_TABLE):
        models, rows = results.models[start : start + _MODELS_PER_TABLE], []
        for condition, figures in headline.items():
            own = [figures.get(model) for model in models]
            cells = [_cell(results, figure) if figure else "not run" for figure in own]
            rows.append((condition, "/".join(dict.fromkeys(str(len(f.images)) for f in own if f)), *cells))
        print_table(("condition", "n", *models), rows)
        say("")
    say("Accuracy with its 95% interval. ≤ marks an attack's figure: a better attack may exist.")
    for model, cost in results.info.get("patch_cleanser", {}).items():
        say(
            f"{model} takes {cost['passes_per_answer']:.0f} passes of the bare model per answer. The bare model is "
            f"{percent(cost['bare_accuracy'])} correct on clean images, and no certificate (≥) holds for it."
        )
    for model in results.models:
        if mean := results.mean_corruption_error(model):
            interval = span((mean["ci_low"], mean["ci_high"]))
            say(f"Mean corruption error of {model}: {percent(mean['error'])} ({interval}), n = {mean['n']}.")
    for figures in headline.values():
        for figure in figures.values():
            if figure.status != "ok":
                say(f"! {figure.model}, {figure.condition} is unreliable: {figure.reason}.")


def _cell(results: Results, figure: AccuracyFigure) -> str:
    bound, doubt = {"upper": "≤", "lower": "≥"}.get(figure.bound, ""), " !" * (figure.status != "ok")
    return f"{bound}{percent(figure.accuracy)} ({span(results.interval(figure))}){doubt}"
