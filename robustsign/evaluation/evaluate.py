"""Carries out a plan: runs what is not stored yet, and summarises the outcomes as results."""

from contextlib import nullcontext
from pathlib import Path

import torch

from robustsign.evaluation import sequential
from robustsign.evaluation.confirming import confirm_stored, confirm_unchanged
from robustsign.evaluation.estimate import announce_time
from robustsign.evaluation.evidence.collecting import add_evidence
from robustsign.evaluation.evidence.envelope import envelope
from robustsign.evaluation.executors.choosing import executor_for
from robustsign.evaluation.executors.worker import Executor
from robustsign.evaluation.plan import Plan, logged
from robustsign.evaluation.probe import preprocessing_warnings
from robustsign.evaluation.run import run, run_figures
from robustsign.evaluation.store import OutcomeStore
from robustsign.evaluation.summary import Summary, summarise
from robustsign.results.results import Results
from robustsign.results.simulation import grounds_of, simulated_for
from robustsign.threats.corruptions import CLEAN


def carry_out(
    plan: Plan,
    store: OutcomeStore,
    evidence: bool = True,
    earlier: Path | None = None,
    workers: int = 1,
    execute: Executor | None = None,
) -> Results:
    """Where the folder `earlier` holds the same results, their evidence is taken over.

    `workers` is the most processes to start. Each imports the main script, so only our commands ask for several.
    `execute` takes the place of the models, for a rig.
    """
    # The caller's own random numbers stay as they were.
    with torch.random.fork_rng([]), nullcontext(execute) if execute else executor_for(plan, workers) as executor:
        confirm_stored(plan, store)
        summary = _measured(plan, store, executor)
        results = summary.results
        results.info["warnings"] += logged(_simulation_warnings(results))
        if evidence:
            results.info["warnings"] += logged(add_evidence(summary, store, earlier))
        confirm_unchanged(plan, store)
    store.finish()
    results.evidence.envelope = list(envelope(results, plan.dataset))
    return results


def _measured(plan: Plan, store: OutcomeStore, execute: Executor) -> Summary:
    if plan.is_sequential:
        plan = sequential.first_look(plan)
    announce_time(plan, store)
    # Clean images come first, so that a wrong preprocessing is pointed out before any long work.
    run_figures(plan, [figure for figure in plan.all_figures if figure.threat == CLEAN], store, execute)
    plan = plan.with_warnings(preprocessing_warnings(plan, store))
    while True:
        run(plan, store, execute)
        summary = summarise(plan, store)
        larger = sequential.next_look(plan, summary.results) if plan.is_sequential else None
        if larger is None:
            return summary
        plan = larger
        announce_time(plan, store)


def _simulation_warnings(results: Results) -> list[str]:
    grounds = {model: grounds_of(results, model, simulated_for(results, model)) for model in results.models}
    return [f"{model}: {one.in_words()}" for model, one in grounds.items() if one.kinder]
