"""Error against coverage, when an SPN says "I don't know" where its answer is unlikely."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks import confident
from robustsign.attacks.pixels import to_floats
from robustsign.evaluation.conditions import AnySticker, Attack, Condition
from robustsign.evaluation.runner import Runner, Subject
from robustsign.results import names
from robustsign.results.results import Figure, Results
from robustsign.results.statistics import interval

_MOST_IMAGES = {"measured": 400, "upper": 200}
_BATCH = 100


def applies(results: Results, figure: Figure, subject: Subject) -> bool:
    """To clean and corrupted images, and to the strongest attack that ran for noise and for stickers."""
    ran = results.headline()
    strongest = [[name for name in threat if name in ran][-1:] for threat in (names.LINF, names.STICKERS)]
    return "rejection_thresholds" in subject.model.card and (
        figure.bound == "measured" or [figure.condition] in strongest
    )


def curve(
    results: Results, runner: Runner, figure: Figure, subject: Subject, condition: Condition
) -> Iterator[dict[str, Any]]:
    """One point per threshold. `error` is the share of all images that get an answer, and a wrong one."""
    images = figure.images[: _MOST_IMAGES[figure.bound]]
    parts = [
        _likelihoods(runner, subject, condition, images[start : start + _BATCH].tolist())
        for start in range(0, len(images), _BATCH)
    ]
    answer, wrong = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
    for withheld, threshold in ((0.0, -np.inf), *subject.model.card["rejection_thresholds"]):
        errors = wrong > threshold
        low, high = interval(errors, results.groups(images))
        yield {
            "model": figure.model,
            "condition": figure.condition,
            "withheld_in_validation": withheld,
            "n": len(images),
            "coverage": float((errors | (answer > threshold)).mean()),
            "error": float(errors.mean()),
            "error_among_answers": float(errors.sum() / max(1, (errors | (answer > threshold)).sum())),
            "ci_low": low,
            "ci_high": high,
            "bound": "lower" if figure.bound == "upper" else "measured",
        }


def _likelihoods(runner: Runner, subject: Subject, condition: Condition, images: list[int]) -> tuple[Tensor, Tensor]:
    """Of each image's answer, and of the likeliest wrong answer. A failed attacker leaves the image clean."""
    judge, batch = subject.model.target.judge, runner.batch(subject, images)
    scores = judge(condition.apply(batch))
    wrong = confident.wrong_likelihood(scores, batch.labels)
    if not isinstance(condition, Attack):
        return scores.amax(1), wrong
    outcomes = list(runner.store.outcomes(runner.job(subject, condition), images, examples=True))
    if rows := [row for row, outcome in enumerate(outcomes) if not outcome.correct and condition.severity]:
        broken = runner.batch(subject, [images[row] for row in rows])
        examples = broken.images.clone()
        for example, row in zip(examples, rows, strict=True):
            if (pixels := outcomes[row].example) is not None:  # none where it was wrong when clean
                example.copy_(to_floats(pixels[None])[0])
        if isinstance(condition, AnySticker):
            if condition.on_sign:
                regions = runner.dataset.regions(broken.ids, subject.model.target.size, subject.model.framing)
                broken = replace(broken, regions=torch.from_numpy(regions))
            corners = [outcomes[row].details.get("position") for row in rows]
            found = confident.under_sticker(judge, broken, examples, corners, condition.severity)
        else:
            found = confident.under_noise(judge, broken, examples, condition.severity)
        wrong[rows] = torch.maximum(wrong[rows], found)
    return scores.amax(1), wrong
