"""The `report` command, and what `attack` prints at its end."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robustsign.cli.context import Context
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError
from robustsign.core.run import Run
from robustsign.data.repeats import Repeats
from robustsign.report.junit import verdict_in_words
from robustsign.report.wording import percent, span
from robustsign.report.writing import write_report
from robustsign.results.approaches import Decisions, decision_of, results_table
from robustsign.results.comparisons import Changes, compare_runs
from robustsign.results.csv_files import write_csv
from robustsign.results.files import load_results, update_results
from robustsign.results.requirements import read_requirements, stored_form
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.slices import weakest_slices
from robustsign.results.verdicts import EXIT_STATUS, PASS, judge, worst_of

log = logging.getLogger(__name__)
_MODELS_PER_TABLE = 4  # to fit a terminal


def report(context: Context, folders: Sequence[Path], fail_if_worse: bool) -> int:
    if len(folders) > 2 or (fail_if_worse and len(folders) < 2):
        raise InputError(
            "Give one run folder, or two to compare: the old one, then the new one. --fail-if-worse needs two."
        )
    attack = context.settings.attack
    updates: dict[str, Any] = {}
    requirements = read_requirements(Path(attack.require)) if attack.require else None
    *old, results = (load_results(folder) for folder in folders)
    if results.outdated:
        log.warning("A later command in %s did not finish, so these results may be out of date.", folders[-1])
    if attack.frames_per_sign:
        results.repeats = Repeats.declared(attack.frames_per_sign, results.images.label.to_numpy())
        updates["repeats"] = asdict(results.repeats)
    if requirements:
        judge(results, requirements)  # those that do not fit the results are refused, and not stored
        results.info["requirements"] = updates["requirements"] = stored_form(requirements)
    changes = compare_runs(old[0], results, str(folders[0]), fail_if_worse) if old else None
    with Run(folders[-1]).locked():
        if updates:
            update_results(folders[-1], updates)
        if attack.frames_per_sign:
            write_csv(folders[-1] / "results.csv", results_table(results))
        return present(results, folders[-1], changes)


def present(results: Results, folder: Path, changes: Changes | None = None) -> int:
    """Write the report, print its gist, and return the exit status."""
    verdicts, gate = write_report(results, folder, changes), changes.gate if changes else []
    if changes:
        _print_changes(changes)
    else:
        _print_figures(results)
        if decision_of(results):
            _print_approaches(results)
    for verdict in verdicts:
        say(f"{verdict.wording.upper()}: {verdict.model}, {verdict.title}. {verdict_in_words(verdict)}")
    for check in (check for check in gate if check.outcome != PASS):
        say(f"{check.outcome.upper()}: {check.model}, no worse than before: {check.condition}. {check.explanation}")
    say(f"Report: {folder / 'report.html'}")
    return EXIT_STATUS[worst_of([*(verdict.outcome for verdict in verdicts), *(check.outcome for check in gate)])]


def _print_changes(changes: Changes) -> None:
    rows = [
        (
            *(c.second.model, c.second.condition, c.n, percent(c.first_accuracy), percent(c.second_accuracy)),
            f"{c.p_value:.2g}",
            c.change if c.reliable else f"{c.change} (unreliable)",
        )
        for c in changes.comparisons
    ]
    print_table(("model", "condition", "n", "old", "new", "p (Holm)", "change"), rows)
    if changes.other_meaning:
        say(f"Not compared, as they mean something else at another input size: {', '.join(changes.other_meaning)}.")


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
    if any(results.was_trained_on(figure) for figures in headline.values() for figure in figures.values()):
        say("† marks a kind of threat that the model trained on.")
    for model, cost in results.evidence.patch_cleanser.items():
        say(
            f"{model} takes {cost['passes_per_answer']:.0f} passes of the bare model per answer. The bare model is "
            f"{percent(cost['bare_accuracy'])} correct on clean images, and no certificate (≥) holds for it."
        )
    for model in results.models:
        if frames := headline["clean"][model].frames:
            say(f"False alarms of {model} when clean: {results.false_alarms_in_words(frames)}. AP50 {frames.ap50:.3f}.")
        if mean := results.mean_corruption_error(model):
            interval = span((mean["ci_low"], mean["ci_high"]))
            say(f"Mean corruption error of {model}: {percent(mean['error'])} ({interval}), n = {mean['n']}.")
        for found in weakest_slices(results, headline["clean"][model])[:1]:
            if found.significant:
                rates = (
                    f"{percent(found.accuracy)} of {found.n} clean images, against "
                    f"{percent(found.accuracy_of_rest)} of the rest"
                )
                say(f"{model} is weakest where {found.clause}: it reads {rates}.")
    for figures in headline.values():
        for figure in figures.values():
            if figure.status != "ok":
                say(f"! {figure.model}, {figure.condition} is unreliable: {figure.reason}.")


def _print_approaches(results: Results) -> None:
    rows, figures = [], [figure for row in results.headline().values() for figure in row.values()]
    for one in (Decisions(results, figure) for figure in figures):
        figure, at_worst, (width, flickers) = one.per_approach, one.at_worst.accuracy, one.in_words()
        rate = _cell(results, figure) + (f", at worst {percent(at_worst)}" if at_worst < figure.accuracy else "")
        rows.append(
            (figure.model, figure.condition, len(figure.images), percent(one.per_frame.accuracy), rate, width, flickers)
        )
    say(f"\nOne answer for each approach, by {decision_of(results)}:")
    print_table(("model", "condition", "n", "per frame", "per approach", "settles at", "flicker"), rows)


def _cell(results: Results, figure: AccuracyFigure) -> str:
    bound, doubt = {"upper": "≤", "lower": "≥"}.get(figure.bound, ""), "" if figure.status == "ok" else " !"
    seen = " †" if results.was_trained_on(figure) else ""
    return f"{bound}{percent(figure.accuracy)} ({span(results.interval(figure))}){seen}{doubt}"
