"""Chooses where a plan's shards run."""

from contextlib import AbstractContextManager, nullcontext

from robustsign.core.errors import InputError
from robustsign.evaluation.executors import cluster
from robustsign.evaluation.executors.worker import Executor, Worker
from robustsign.evaluation.plan import Plan
from robustsign.threats.threat import Corruption

_ATTACKS_WORTH_PROCESSES = 500  # attacked images, over all models and threats: a process takes seconds to start


def executor_for(plan: Plan, most_processes: int) -> AbstractContextManager[Executor]:
    models = [subject.model for subject in plan.subjects]
    if plan.settings.attack.scheduler and any(model.is_served for model in models):
        raise InputError("A served model does its work on its own server. Leave out --scheduler.")
    if plan.settings.attack.scheduler:
        return cluster.connected(plan.settings.attack.scheduler, models, plan.settings.device)
    are_small = all(model.is_ours and model.device.type == "cpu" for model in models)
    attacked = sum(len(figure.images) for figure in plan.figures if not isinstance(figure.threat, Corruption))
    processes = min(most_processes, len(models))
    if processes > 1 and are_small and attacked >= _ATTACKS_WORTH_PROCESSES:
        return cluster.on_cores(models, processes)
    return nullcontext(Worker(models))
