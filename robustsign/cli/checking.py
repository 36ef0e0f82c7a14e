"""The commands that check robustsign's own findings: replay and selftest."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from robustsign.cli.context import Context
from robustsign.cli.failures import OTHER_FAILURE
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError
from robustsign.evaluation.replay import reopen, reopen_attack, replay
from robustsign.models.model import Model
from robustsign.results.files import load_results
from robustsign.results.results import Results


def replay_run(context: Context, folder: Path, sources: Sequence[str]) -> int:
    if context.settings.data.path:
        raise InputError("--data is for a bundle, of which a sample is run again. Make one with `report --bundle`.")
    results = load_results(folder)
    rows, faults = replayed(context, folder, results, reopened(context, folder, results, sources), context.trust)
    if not rows:
        say("This run saved no failing example, so there is nothing to confirm.")
        return 0
    print_table(("model", "condition", "examples", "confirmed"), rows)
    for fault in faults:
        say(fault)
    say(f"{sum(row[3] for row in rows)} of {sum(row[2] for row in rows)} examples confirmed.")
    return OTHER_FAILURE if faults else 0


def reopened(context: Context, folder: Path, results: Results, sources: Sequence[str]) -> list[Model]:
    if sources and len(sources) != len(results.models):
        raise InputError(f"Give one --model for each model of the run, in this order: {', '.join(results.models)}.")
    classifier = context.settings.model.classifier
    return [
        reopen(folder, name, results.info["models"][name], (source, classifier), context.device, context.trust)
        for name, source in zip_longest(results.models, sources)
    ]


def replayed(
    context: Context, folder: Path, results: Results, models: Sequence[Model], trusts_results: bool
) -> tuple[list[tuple[str, str, int, int]], list[str]]:
    """Return how many examples each model has under each condition and how many hold, and what ails the others."""
    shown = {results.threats[example["condition"]] for example in results.evidence.examples}
    settings = results.info["settings"]["attack"]
    code = context.settings.attack.threat
    attacks = {
        about.name: reopen_attack(results.threats[about.attack_part or about.name], settings, code, trusts_results)
        for about in shown
        if about.kind == "attack"
    }
    rows = []
    faults = []
    for name, model in zip(results.models, models, strict=True):
        examples = [example for example in results.evidence.examples if example["model"] == name]
        for condition, tally in replay(folder, model, examples, attacks).items():
            rows.append((name, condition, tally.confirmed + len(tally.faults), tally.confirmed))
            faults += tally.faults
    return rows, faults


def selftest(context: Context) -> int:
    from robustsign.cli.selftest import run_selftest

    logging.getLogger("robustsign").setLevel(logging.ERROR)  # its models are odd on purpose
    cases = list(run_selftest(context.settings.device))
    rows = [
        (case.model, case.condition, str(case.expected), case.found, case.status, "pass" if case.passed else "FAIL")
        for case in cases
    ]
    print_table(("model", "condition", "expected", "found", "status", "result"), rows)
    say(f"Counts are images still correct. {sum(case.passed for case in cases)} of {len(cases)} checks passed.")
    return 0 if all(case.passed for case in cases) else OTHER_FAILURE
