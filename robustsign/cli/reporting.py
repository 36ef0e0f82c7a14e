"""The `report` command, and what `attack` prints at its end."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from robustsign.cli.context import Context
from robustsign.cli.settling import OLD_MODEL, with_settling_commands
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError, some
from robustsign.core.numbers import decimal_number
from robustsign.core.run import Run
from robustsign.data.samples.repeats import Repeats
from robustsign.report import coverage
from robustsign.report.bundle import refuse_as_place, write_bundle
from robustsign.report.verdict_words import verdict_in_words
from robustsign.report.wording import bounded, few, percent, span
from robustsign.report.writing import write_report
from robustsign.results.approaches import Decisions, decision_of, results_table
from robustsign.results.comparisons import Changes, compare_runs
from robustsign.results.csv_files import write_csv
from robustsign.results.facts import EarlierVerdict
from robustsign.results.files import load_results, update_results
from robustsign.results.gate import USUAL_MARGIN, Gate
from robustsign.results.ownership import REPORTS, refuse_to_replace
from robustsign.results.reading_distance import curves_of, range_table
from robustsign.results.requirements import Requirement, file_facts, read_requirements, stored_form
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.simulation import checks_of
from robustsign.results.slices import weakest_slices, weakest_under_threats
from robustsign.results.verdicts import EXIT_STATUS, PASS, judge, overall, worst_of

log = logging.getLogger(__name__)
_MODELS_PER_TABLE = 4  # to fit a terminal


def report(
    context: Context, folders: Sequence[Path], fail_if_worse: bool, margin: str | None, bundle: Path | None
) -> int:
    if len(folders) > 2 or (fail_if_worse and len(folders) < 2):
        raise InputError(
            "Give one run folder, or two to compare: the old one, then the new one. --fail-if-worse needs two."
        )
    if margin is not None and not fail_if_worse:
        raise InputError("--margin would have no effect without --fail-if-worse.")
    if bundle:
        if len(folders) > 1:
            raise InputError("A bundle holds one run. Pack each by itself.")
        refuse_as_place(bundle)
    tolerated = _share(margin) if fail_if_worse else None
    attack = context.settings.attack
    requirements = read_requirements(Path(attack.require)) if attack.require else None
    runs = [load_results(folder) for folder in folders]
    results = runs[-1]
    folder = folders[-1]
    refuse_to_replace(
        folder, (*REPORTS, *(["results.csv"] if attack.frames_per_sign else [])), fail_if_worse or bool(requirements)
    )
    if results.outdated and bundle:
        raise InputError(f"A later command in {folder} did not finish, so its results are no evidence. Repeat it.")
    if results.outdated:
        log.warning("A later command in %s did not finish, so these results may be out of date.", folder)
    updates = _judged_otherwise(results, context, requirements)
    changes = None
    if len(runs) == 2:
        changes = replace(compare_runs(runs[0], results, str(folders[0]), tolerated), command=context.command)
        changes = with_settling_commands(changes, runs, folders)
    with Run(folder).locked():
        if updates:
            update_results(folder, updates)
        if attack.frames_per_sign:
            write_csv(folder / "results.csv", results_table(results))
            if len(by_distance := range_table(results)):
                write_csv(folder / "range.csv", by_distance)
        status = present(results, folder, changes)
        if bundle:
            digest = write_bundle(results, judge(results), folder, bundle)
            say(f"Bundle: {bundle}. File its SHA-256 apart from it: {digest}")
        return status


def _share(margin: str | None) -> float:
    if margin is None:
        return USUAL_MARGIN
    number = decimal_number(margin.strip().removesuffix("%").strip())
    share = None if number is None else number / (100 if "%" in margin else 1)
    if share is None or not 0 < share < 1:
        raise InputError(f"--margin must be a share above 0 and below 1, such as 0.02 or 2%, and not {margin}.")
    return share


def _judged_otherwise(results: Results, context: Context, requirements: list[Requirement] | None) -> dict[str, Any]:
    """Give the results the command's requirements and frames per sign. Return the entries of results.json to update.

    What they were found to be until now stays on record, so that a looser file cannot make a failure vanish.
    """
    attack = context.settings.attack
    info = results.info
    earlier = judge(results)
    earlier_file = info.get("requirements_file")
    updates: dict[str, Any] = {}
    if attack.frames_per_sign:
        repeats = Repeats.declared(attack.frames_per_sign, results.images.label.to_numpy())
        if repeats != results.repeats:
            results.repeats = repeats
            updates["repeats"] = asdict(repeats)
    if requirements and attack.require:
        judge(results, requirements)  # those that do not fit the results are refused, and not stored
        file = file_facts(Path(attack.require))
        if not earlier_file or file["sha256"] != earlier_file["sha256"]:
            info["requirements"] = updates["requirements"] = stored_form(requirements)
            info["requirements_file"] = updates["requirements_file"] = file
    if updates:
        info["later_commands"] = updates["later_commands"] = [*info.get("later_commands", []), context.command]
    if updates and earlier and overall(earlier) != PASS:  # a failure must not vanish
        unmet = [
            f"{one.title} ({one.model}): {one.outcome}. {verdict_in_words(one)}"
            for one in earlier
            if one.outcome != PASS
        ]
        record = EarlierVerdict(file=earlier_file, outcome=overall(earlier), unmet=unmet)
        info["earlier_verdicts"] = updates["earlier_verdicts"] = [*info.get("earlier_verdicts", []), record]
    return updates


def present(results: Results, folder: Path, changes: Changes | None = None) -> int:
    """Write the report, print its gist, and return the exit status."""
    verdicts = write_report(results, folder, changes)
    if changes:
        _print_changes(changes)
    else:
        _print_figures(results)
        if decision_of(results):
            _print_approaches(results)
    for verdict in verdicts:
        say(f"{verdict.wording.upper()}: {verdict.model}, {verdict.title}. {verdict_in_words(verdict)}")
    if verdicts and (untried := coverage.untried(results, results.figures)):
        say(f"Not tested: {'; '.join(untried)}.")
    outcomes = [verdict.outcome for verdict in verdicts]
    if changes and changes.gate:
        print_gate(changes.gate)
        _print_settling(changes)
        outcomes.append(changes.gate.outcome)
    say(f"Report: {folder / 'report.html'}")
    return EXIT_STATUS[worst_of(outcomes)]


def print_gate(gate: Gate) -> None:
    # Beside a failure, the inconclusive figures would only bury it. The table and the report have them.
    alike = defaultdict(list)
    for check in gate.checks:
        if check.outcome == gate.outcome != PASS:
            alike[check.model, check.explanation].append(check.name)
    for (model, explanation), names in alike.items():
        say(f"{gate.outcome.upper()}: {model}, no worse than before: {some(names)}. {explanation}")
    say(f"{gate.outcome.upper()}: {gate.conclusion()} {gate.limits()}".strip())


def _print_settling(changes: Changes) -> None:
    if changes.settling:
        say("These commands may settle it. They reuse what is stored:")
        for command in changes.settling:
            say(f"  {command}")
    if changes.old_model_is_gone:
        say(f"The old run's model is no longer at its path. Put its file in place of {OLD_MODEL}.")


def _print_changes(changes: Changes) -> None:
    outcomes = {check.figure: check.outcome for check in changes.gate.checks} if changes.gate else {}
    rows = []
    for c in changes.comparisons:
        change = c.change if c.reliable else f"{c.change} (unreliable)"
        ending = [outcomes.get(c.second, "not judged")] if changes.gate else [change]
        rows.append(
            (c.second.model, c.second.condition, c.n, percent(c.first_accuracy), percent(c.second_accuracy), *ending)
        )
    print_table(("model", "condition", "n", "old", "new", "gate" if changes.gate else "change"), rows)
    for side in changes.sides:
        say(f"{side.what}: before, {side.before}; now, {side.now}")
    for figure, parts in groupby((part for part in changes.worse_parts if part.is_clear), lambda part: part.figure):
        named = few(f"{part.aspect.name}, {part.aspect.found}" for part in parts)
        say(f"{figure.model} under {figure.condition} is clearly worse for: {named}.")
    if changes.gate:  # its checks name the figures that have no pair
        return
    for reason in dict.fromkeys(one.reason for one in changes.unpaired):
        conditions = dict.fromkeys(one.figure.condition for one in changes.unpaired if one.reason == reason)
        say(f"Not compared, as {reason}: {', '.join(conditions)}.")


def _print_figures(results: Results) -> None:
    headline = results.headline()
    named = {_named(next(iter(figures.values()))): figures for figures in headline.values()}
    for figure in results.required_figures:
        details = figure.condition, figure.threat.strength(figure.severity), figure.scope.in_words
        named.setdefault(", ".join(filter(None, details)), {})[figure.model] = figure
    for start in range(0, len(results.models), _MODELS_PER_TABLE):
        models = results.models[start : start + _MODELS_PER_TABLE]
        rows = []
        for name, figures in named.items():
            cells = [_cell(results, figures[model]) if model in figures else "not run" for model in models]
            sizes = dict.fromkeys(str(len(figures[model].images)) for model in models if model in figures)
            rows.append((name, "/".join(sizes), *cells))
        print_table(("condition", "n", *models), rows)
        say("")
    say("The share of signs read correctly, and in brackets the range that chance allows (the 95% interval).")
    if any(figure.shown_bound == "upper" for figures in headline.values() for figure in figures.values()):
        say("≤ marks an attack's figure: a better attack may exist.")
    if any(results.threats[condition].counts_frames for condition in headline):
        say("Under a phantom, n counts frames, and the figure is the share in which no false sign was accepted.")
    if "phantom" in headline:
        say("A true picture of a sign fools any detector that sees one frame: phantom tests the system around it.")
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
            if frames.imagined and any(frames.false_alarms):
                say(f"{sum(frames.imagined):,} of them are imagined signs. The others lie on labelled signs.")
            if frames.phantoms:
                say(f"Imagined signs that the decision rule accepted: {frames.phantoms.in_words()}.")
        if mean := results.mean_corruption_error(model):
            interval = span((mean["ci_low"], mean["ci_high"]))
            say(f"Mean corruption error of {model}: {percent(mean['error'])} ({interval}), n = {mean['n']}.")
        _print_weakest_slices(results, headline["clean"][model])
        for check in checks_of(results, model).values():
            say(f"Check of the simulated camera with {model}: {check.in_words()}.")
    for curve in curves_of(results):
        say(curve.in_words())
    blind_models = results.blind_models
    for model, reason in blind_models.items():
        say(f"! Every figure of {model} is unreliable: {reason}.")
    for figures in headline.values():
        for figure in figures.values():
            if figure.left_out and figure.threat.suite != "range":
                count = sum(figure.left_out.values())
                say(f"{figure.model}, {figure.condition}: {count:,} photos were too small, and are left out.")
            if figure.status != "ok" and figure.model not in blind_models:
                say(f"! {figure.model}, {figure.condition} is unreliable: {figure.reason}.")


def _print_weakest_slices(results: Results, clean: AccuracyFigure) -> None:
    when_clean = [one for one in weakest_slices(results, clean) if one.significant]
    under_threats = [one for one in weakest_under_threats(results) if one.figure.model == clean.model]
    for weakest in (*when_clean[:1], *under_threats[:1]):
        images = "clean images" if weakest.figure is clean else f"images under {weakest.figure.condition}"
        say(
            f"{clean.model} is weakest where {weakest.clause}: it reads {percent(weakest.accuracy)} of {weakest.n} "
            f"{images}, against {percent(weakest.accuracy_of_rest)} of the rest."
        )


def _named(figure: AccuracyFigure) -> str:
    return f"{figure.condition} at {figure.severity} m" if figure.threat.suite == "range" else figure.condition


def _print_approaches(results: Results) -> None:
    figures = [figure for row in results.headline().values() for figure in row.values()]
    rows = []
    for per_frame in figures:
        decisions = Decisions(results, per_frame)
        figure = decisions.per_approach
        if not len(figure.images):  # no approach is long enough for the rule
            continue
        at_worst = decisions.at_worst.accuracy
        width, flickers = decisions.in_words()
        rate = _cell(results, figure) + (f", at worst {percent(at_worst)}" if at_worst < figure.accuracy else "")
        row = [figure.model, figure.condition, len(figure.images), percent(per_frame.accuracy), rate]
        row += [decisions.wrong, decisions.undecided, width, flickers]
        rows.append([*row, decisions.time_in_words()] if results.is_of_video else row)
    say(f"\nOne answer for each approach, by {decision_of(results)}:")
    headings = (
        "model",
        "condition",
        "n",
        "per frame",
        "per approach",
        "wrong",
        "undecided",
        "settles at",
        "changes of mind",
    )
    print_table((*headings, "time to spare") if results.is_of_video else headings, rows)


def _cell(results: Results, figure: AccuracyFigure) -> str:
    rate = bounded(figure.accuracy, figure.shown_bound).replace(" ", "")
    unreliable = "" if figure.status == "ok" else " !"
    seen = " †" if results.was_trained_on(figure) else ""
    return f"{rate} ({span(results.interval(figure))}){seen}{unreliable}"
