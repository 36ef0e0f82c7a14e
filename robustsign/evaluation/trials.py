"""Puts signs on trial. Every attack and certificate, ours or a user's, runs through here on every kind of sign."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import prod

from robustsign.attacks.approaches.rules import rule_named
from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.goals import ANY_WRONG
from robustsign.attacks.outcome import Outcome
from robustsign.attacks.sign import Sign, legibility_of, sharing_a_target, trial_of
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.core.devices import seed_torch
from robustsign.threats.abilities import HeldInPlace, sized_for
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.threat import Attack, BaseThreat, Certificate, Tools, blaming

Earlier = Sequence[dict[int, Outcome]]  # for each weaker attack, the weakest first: its outcomes by sign
Helper = Callable[[Sign], Scorer]  # another model, as a classifier of this sign's image with the tested one's outputs


def outcomes_under(
    threat: BaseThreat, signs: Sequence[Sign], earlier: Earlier, tools: Tools, helper: Helper | None = None
) -> list[Outcome]:
    if isinstance(threat, AttackUnder):  # the signs' targets have the condition
        threat = threat.attack
    outcomes = []
    for group in [list(signs)] if isinstance(threat, HeldInPlace) else sharing_a_target(signs):
        first = group[0].batch
        seed_torch(first.seed, first.ids[0])  # for a model with randomness of its own
        if isinstance(threat, Certificate):
            outcomes += _proven(threat, group)
        else:
            assert isinstance(threat, Attack)
            attack = _attacked_as_approach if isinstance(threat, HeldInPlace) else _attacked
            outcomes += attack(threat, group, earlier, replace(tools, helper=helper and helper(group[0])))
    return outcomes


def _proven(certificate: Certificate, signs: Sequence[Sign]) -> list[Outcome]:
    trial = trial_of(signs, LinfBudget(0), ANY_WRONG)
    trial.keep_only_proven(certificate.prove(trial))
    return _finished(trial, signs)


def _attacked(attack: Attack, signs: Sequence[Sign], earlier: Earlier, tools: Tools) -> list[Outcome]:
    sized = sized_for(signs[0], attack)
    trial = trial_of(signs, sized, attack.goal)
    for outcomes in earlier:
        trial.inherit([outcomes[sign] for sign in trial.batch.ids])
    if sized.severity:  # a budget of 0 leaves nothing to search
        with blaming(attack), trial.noting_untried() if attack.author else nullcontext():
            if attack.uses_windows:
                trial.run(lambda current: sized.search(current, tools), follows_weaker_attack=bool(attack.after))
            else:
                sized.search(trial, tools)
    return _finished(trial, signs)


def _attacked_as_approach(attack: Attack, frames: Sequence[Sign], earlier: Earlier, tools: Tools) -> list[Outcome]:
    trials = [sign.trial(sized_for(sign, attack), attack.goal) for sign in frames]
    nearest = sized_for(max(frames, key=lambda sign: prod(sign.target.size)), attack)
    assert isinstance(nearest, HeldInPlace)
    if attack.severity and attack.goal.is_possible(frames[0].batch.labels)[0]:
        approach = ApproachTrial(trials, rule_named(nearest.rule), frames[0].missed)
        # No frame may be taken over alone. So all that a weaker attack hands on is where it ended.
        handed_on = earlier[-1][frames[0].batch.ids[0]].details if earlier else {}
        if "closest" in handed_on:
            approach.note(closest=handed_on["closest"])
        for trial in trials:
            trial.enter_window()
        nearest.search_approach(approach, tools)
    return [_finished(trial, [sign])[0] for trial, sign in zip(trials, frames, strict=True)]


def _finished(trial: Trial, signs: Sequence[Sign]) -> list[Outcome]:
    trial.rate_legibility(partial(legibility_of, signs))
    return trial.outcomes
