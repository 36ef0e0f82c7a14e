"""The report's tables, as plain data."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from robustsign.results import names
from robustsign.results.results import AccuracyFigure, Results

FEW_IMAGES = 30
_CONFUSIONS = 8


@dataclass(frozen=True)
class Cell:
    """A figure, or its part for one class."""

    figure: AccuracyFigure
    accuracy: float
    interval: tuple[float, float]
    n: int


def cell(results: Results, figure: AccuracyFigure, rows: np.ndarray | slice = slice(None)) -> Cell:
    correct = figure.correct[rows]
    return Cell(figure, float(correct.mean()), results.interval(figure, rows), len(correct))


def own_figures(results: Results, model: str) -> dict[str, AccuracyFigure]:
    return {condition: row[model] for condition, row in results.headline().items() if model in row}


def strongest_attacks(figures: Mapping[str, AccuracyFigure]) -> list[AccuracyFigure]:
    """Per threat, the attack that left the fewest images standing; of equals, our most thorough."""
    found = []
    for threat in ("linf", "sticker"):
        attacks = [f for f in figures.values() if f.bound == "upper" and names.threat_of(f.condition) == threat]
        ours_last = sorted(attacks, key=lambda figure: not figure.condition.startswith(names.EXTERNAL))
        found += [min(reversed(ours_last), key=lambda figure: figure.accuracy)] if attacks else []
    return found


def per_class(results: Results, model: str) -> list[dict[str, Any]]:
    """Each class clean, under the corruption that is worst for it, and under the strongest attacks."""
    figures = own_figures(results, model)
    corruptions = [figure for figure in figures.values() if figure.condition in names.CORRUPTIONS]
    labels = {figure: results.labels(figure.images) for figure in figures.values()}

    def of_class(candidates: list[AccuracyFigure], label: int) -> Cell | None:
        met = {figure: rows for figure in candidates if (rows := labels[figure] == label).any()}
        worst = min(met, key=lambda figure: figure.correct[met[figure]].mean(), default=None)
        return cell(results, worst, met[worst]) if worst else None

    columns = [
        [figures["clean"]],
        *([corruptions] if corruptions else []),
        *([attack] for attack in strongest_attacks(figures)),
    ]
    return [
        {"name": results.class_name(label), "cells": [of_class(column, label) for column in columns]}
        for label in np.unique(labels[figures["clean"]])
    ]


def confusions(results: Results, model: str) -> list[dict[str, Any]]:
    """The commonest mistakes over all conditions, each with the condition that causes it most."""
    figures = own_figures(results, model)
    counted = [
        figures["clean"],
        *(f for f in figures.values() if f.condition in names.CORRUPTIONS),
        *strongest_attacks(figures),
    ]
    counts: dict[tuple[int, int], Counter[str]] = {}
    for figure in counted:
        wrong = ~figure.correct
        for pair in zip(results.labels(figure.images[wrong]).tolist(), figure.predicted[wrong].tolist(), strict=True):
            counts.setdefault(pair, Counter())[figure.condition] += 1
    return [
        {
            "true": results.class_name(true),
            "read_as": results.class_name(answer),
            "count": where.total(),
            "mostly": where.most_common(1)[0][0],
        }
        for (true, answer), where in sorted(counts.items(), key=lambda item: -item[1].total())[:_CONFUSIONS]
    ]


def thin_classes(results: Results) -> list[dict[str, Any]]:
    """Per sample size, the classes of the data with too few images to be judged alone."""
    classes = results.info["data"]["classes"]
    samples: dict[str, AccuracyFigure] = {}
    for condition, row in results.headline().items():
        kind = "corruptions" if condition in names.CORRUPTIONS else names.threat_of(condition)
        samples.setdefault(kind, next(iter(row.values())))
    titles = {"clean": "Clean images", "corruptions": "Corruptions", "linf": "Crafted noise", "sticker": "Stickers"}
    found = []
    for kind in (kind for kind in titles if kind in samples):
        counts = np.bincount(results.labels(samples[kind].images), minlength=len(classes))
        if thin := [f"{name} ({count})" for name, count in zip(classes, counts, strict=True) if count < FEW_IMAGES]:
            found.append(
                {"sample": titles[kind], "classes": thin, "all": len(thin) == len(classes), "most": int(counts.max())}
            )
    return found


def envelope(results: Results) -> list[dict[str, Any]]:
    """Per condition of the scene: its bands, and for each model its entry in each band, or None."""
    entries, found = results.evidence.envelope or [], []
    for title in dict.fromkeys(entry["title"] for entry in entries):
        own = {(e["model"], (e["from"], e["to"])): e for e in entries if e["title"] == title}
        bands = sorted({band for _, band in own})
        rows = {model: [own.get((model, band)) for band in bands] for model in results.models}
        found.append({"title": title, "bands": bands, "rows": rows})
    return found


def beside_paper(results: Results) -> list[dict[str, Any]]:
    """The paper's tables, where our figures are for its kind of dataset and its budgets."""
    attack, data = results.info["settings"]["attack"], results.info["data"]
    wanted = ["Table 3", "Table 7"] if data["layout"] == "rendered" else ["Table 8"] * bool(data.get("preset"))
    reported = tomllib.loads((files("robustsign.report") / "assets" / "paper.toml").read_text(encoding="utf-8"))
    headline, tables = results.headline(), []
    same_test = dict.fromkeys(names.CORRUPTIONS, results.info["severity_table"] == "cifar")
    same_test |= {"pgd_linf": round(attack["eps"] * 255) == 8, "sticker": attack["sticker_size"] == 5}

    def ours(condition: str, model: str) -> Cell | None:
        figure = headline.get(condition, {}).get(model)
        return cell(results, figure) if figure and same_test[condition] else None

    for name, table in ((name, reported[name]) for name in wanted):
        models = table.pop("models")
        rows = {
            condition: [(ours(condition, m), value) for m, value in zip(models, values, strict=True)]
            for condition, values in table.items()
        }
        tables.append({"name": name, "models": models, "rows": rows})
    return tables
