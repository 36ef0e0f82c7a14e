"""Writes the tables of README.md and docs/results.md from the files in results/.

Usage: python results/tables.py [RUN FOLDER]

A table stands between the lines `<!-- table NAME -->` and `<!-- end -->`. With a run and its folder in results/, the
intervals of its mean accuracies under corruption are stored instead: they take the outcome of every image, which only
the run has.
"""

import json
import re
import sys
import tomllib
from collections.abc import Iterable, Sequence
from math import ceil, sqrt
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from robustsign.attacks.corruptions.tables import TABLES as SEVERITIES
from robustsign.report.wording import bounded, span
from robustsign.results.files import load_results

RESULTS = Path(__file__).parent
PAGES = (RESULTS.parent / "README.md", RESULTS.parent / "docs/results.md")
PAPER = RESULTS.parent / "robustsign/report/sections/assets/paper.toml"
CORRUPTIONS = list(SEVERITIES["cifar"])
MEAN = "mean of the corruptions"
MEANS_FILE = "corruption-means.csv"
METHODS = {  # each with its title and its supervision
    "filter-vae+spn": ("Filter-VAE + SPN", "Pairs; labels for the head"),
    "cnn": ("Plain CNN", "Labels"),
    "kemlp-advtrain": ("KEMLP", "Labels, rules, crafted noise"),
    "kemlp-doa": ("KEMLP (DOA)", "Labels, rules, crafted stickers"),
    "fsr": ("FSR", "Labels, crafted noise"),
}
COMPARED = [model for model in METHODS if model != "kemlp-doa"]
OURS = COMPARED[0]
HARDENED = ("strong-30-shadow", "plain-32-linf_worst", "plain-32-patchcleanser", "plain-32-shadow-geometry")
VARIANTS = (  # title, study, and its row there
    ("Both filters", "filters", "both filters"),
    ("Relevance filter only", "filters", "relevance filter only"),
    ("Swapping filter only", "filters", "swapping filter only"),
    ("No filter", "filters", "no filter"),
    ("The paper's gate, Eq. 7", "gates", "gate = paper"),
    ("Pairs that differ in a random number of factors", "supervision", "a random number differ"),
)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def cell(figure: pd.Series) -> str:
    """Format a figure with its interval."""
    rate = bounded(figure.accuracy, figure.bound).removesuffix("%")
    return f"{rate} ({span((figure.ci_low, figure.ci_high))}){'' if figure.status == 'ok' else ' !'}"


def figures(folder: str, name: str = "results.csv") -> pd.DataFrame:
    """Return the figures by model and condition, each at its last severity, and the mean of the corruptions."""
    found = pd.read_csv(RESULTS / folder / name)
    means = found[found.condition.isin(CORRUPTIONS)].groupby("model").accuracy.mean()
    found = found.drop_duplicates(["model", "condition"], keep="last")
    if len(means):
        stored = pd.read_csv(RESULTS / folder / MEANS_FILE)
        if not ((stored.set_index("model").accuracy - means).abs() < 1e-6).all():
            raise SystemExit(f"{folder}/{MEANS_FILE} is from another run than results.csv. Give this script the run.")
        found = pd.concat([found, stored.assign(condition=MEAN, bound="measured", status="ok")])
    return found.set_index(["model", "condition"])


def store_means(run: Path, folder: Path) -> None:
    """Store each model's mean under the corruptions, and Filter-VAE's lead over it on the same images."""
    results = load_results(run)
    corrupted = [figure for figure in results.figures if figure.condition in CORRUPTIONS]
    if not corrupted:
        return
    first = corrupted[0]
    means = {
        model: np.mean([figure.correct_on(first.images) for figure in corrupted if figure.model == model], 0)
        for model in results.models
    }
    rows = []
    for model, mean in means.items():
        leads = pd.Series(means.get(OURS, mean) - mean).groupby(results.groups(first.images)).mean()
        # Bonferroni's correction, for the baselines that it is compared with.
        error = norm.isf(0.025 / (len(COMPARED) - 1)) * leads.sem() * sqrt(results.repeats_in(first))
        rows.append((model, len(mean), mean.mean(), *results.interval(first, outcomes=mean), leads.mean(), error))
    columns = ["model", "n", "accuracy", "ci_low", "ci_high", "lead", "lead_error"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / MEANS_FILE, index=False, float_format="%.8g")


def comparison() -> str:
    def cells(folder: str, model: str) -> list[str]:
        found = figures(f"comparison/{folder}").loc[model]
        mean = found.loc[MEAN]
        lead = f"{100 * mean.lead:+.1f} ± {ceil(1000 * mean.lead_error) / 10:.1f}" if model != OURS else ""
        return [cell(found.loc["clean"]), cell(mean), lead]

    rows = []
    for data, title in (("studio", "Studio"), ("gtsrb", "GTSRB")):
        for model in COMPARED:
            rows.append([f"{title}: {METHODS[model][0]}", *cells(data, model), *cells(f"{data}-without", model)])
        rows.append([f"{title}: the paper's recipe", "", "", "", *cells(f"{data}-paper", OURS)])
    with_layer = ["Clean, with the layer", "Corrupted", "Filter-VAE's lead"]
    return markdown(["Accuracy in %", *with_layer, "Clean, without it", *with_layer[1:]], rows)


def headline() -> str:
    found = figures("comparison/studio")
    titles = {MEAN: "15 corruptions", "linf_worst": "Crafted noise, 8/255", "sticker_optimized": "Crafted 5×5 sticker"}
    rows = [[*words, *(cell(found.loc[model, condition]) for condition in titles)] for model, words in METHODS.items()]
    return markdown(["Studio signs, % read", "It learns from", *titles.values()], rows)


def protocols() -> str:
    found = figures("comparison/protocols")
    paper = tomllib.loads(PAPER.read_text("utf-8"))["tables"]["Table 3"]
    conditions = "pgd_transfer", "linf_worst"
    rows = [
        [METHODS[model][0], f"{100 * theirs:.1f}", *(cell(found.loc[model, condition]) for condition in conditions)]
        for model, theirs in zip(paper["models"], paper["pgd_linf"], strict=True)
    ]
    return markdown(["Accuracy in %", "The paper, Table 3", *(f"`{condition}`" for condition in conditions)], rows)


def hardened() -> str:
    found = pd.concat([figures("studio/hardened"), figures("studio/certified")])
    conditions = "clean", MEAN, "linf_worst", "sticker_optimized"
    rows = [
        [
            f"`{model}`",
            *(cell(found.loc[model, condition]) for condition in conditions),
            cell(found.loc[f"{model}+patchcleanser", "sticker_certified"]),
        ]
        for model in ("cnn-hardened", "filter-vae-hardened+spn")
    ]
    header = ["Studio, accuracy in %", "Clean", "Corrupted", "Crafted noise", "Crafted sticker", "Certified, wrapped"]
    return markdown(header, rows)


def photos() -> str:
    found = figures("gtsrb/hardened").loc["cnn-hardened"]
    titles = {"clean": "Clean", "linf_worst": "`linf_worst` at 8/255"}
    header = [f"{title}, n = {found.n[condition]:,}" for condition, title in titles.items()]
    return markdown(
        ["GTSRB, accuracy in %", *header], [["`cnn-hardened`", *(cell(found.loc[name]) for name in titles)]]
    )


def harden() -> str:
    rows = []
    for folder in HARDENED:
        end = "-wrapped" if "patchcleanser" in folder else ""
        before, after = (figures(f"harden/{folder}", f"{when}{end}.csv") for when in ("before", "after"))
        clean = [table.xs("clean", level=1).iloc[0] for table in (before, after)]
        for (model, condition), new in zip(before.index, (row for _, row in after.iterrows()), strict=True):
            if condition != "clean":
                name = f"{model}, `{condition}`"
                rows.append([name, cell(before.loc[model, condition]), cell(new), *map(cell, clean)])
    return markdown(["Accuracy in %", "Before", "After", "Clean, before", "Clean, after"], rows)


def trials(study: str, row: str) -> pd.DataFrame:
    found = pd.read_csv(RESULTS / "studies" / study / "results.csv")
    return found[found.row == row].set_index("seed")


def reported(study: str, row: str) -> list[str]:
    """The paper's DCI, SAP and MIG, which a study's report has beside its own where the paper gives them."""
    lines = (RESULTS / "studies" / study / "report.md").read_text("utf-8").splitlines()
    header, line_of_row = (
        next(line for line in lines if line.startswith(start)) for start in ("| | Seeds", f"| {row} |")
    )
    pairs = zip(header.split("|"), line_of_row.split("|"), strict=True)
    return [value.strip() for title, value in pairs if title.strip() == "reported"] or ["", "", ""]


def steady() -> str:
    def scores_of(study: str) -> pd.DataFrame:
        found = pd.read_csv(RESULTS / "recipes" / study / "results.csv", index_col="seed")
        records = [json.loads((RESULTS / "recipes/trials" / f"{name}.json").read_text()) for name in found.trial]
        found["attempts"] = [record["training"]["attempts"] for record in records]
        return found[["clean", "corruptions", "dci", "mig", "attempts"]]

    def row(title: str, values: pd.Series) -> list[str]:
        return [title, *(f"{value:.3f}" for value in values.drop("attempts")), f"{values.attempts:.2g}"]

    joined = scores_of("steady")
    rows = [row(f"`filter-vae+spn`, seed {seed}", values) for seed, values in joined.iterrows()]
    rows += [row("Their mean", joined.mean()), ["The paper", "not given", "0.666", "0.482", "0.581", ""]]
    rows += [row("`filter-vae-wide+spn`, mean of the same seeds", scores_of("wide").mean())]
    return markdown(["", "Clean", "15 corruptions", "DCI", "MIG", "Attempts"], rows)


def variants() -> str:
    def spread(values: pd.Series) -> str:
        return f"{values.mean():.3f} ± {values.std():.3f}"

    rows = [
        [title, spread(trials(study, row).dci), spread(trials(study, row).mig), reported(study, row)[2]]
        for title, study, row in VARIANTS
    ]
    return markdown(["Mean ± standard deviation", "DCI", "MIG", "MIG reported, Tables 4 and 5"], rows)


def dsprites() -> str:
    found = pd.read_csv(RESULTS / "studies/dsprites-grid/results.csv", index_col="row")
    rows = [
        [f"`{name}`", *(f"{value:.3f}" for value in values), *reported("dsprites-grid", name)]
        for name, values in found[["dci", "sap", "mig"]].iterrows()
    ]
    return markdown(["", "DCI", "SAP", "MIG", "DCI reported", "SAP reported", "MIG reported"], rows)


TABLES = {
    table.__name__: table
    for table in (headline, comparison, protocols, hardened, photos, harden, steady, variants, dsprites)
}


def with_fresh_tables(page: str) -> str:
    def fresh(match: re.Match[str]) -> str:
        return f"<!-- table {match[1]} -->\n{TABLES[match[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- table (\S+) -->.*?<!-- end -->", fresh, page, flags=re.DOTALL)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        raise SystemExit(__doc__)
    if sys.argv[1:]:
        store_means(*map(Path, sys.argv[1:]))
    for path in () if sys.argv[1:] else PAGES:
        path.write_text(with_fresh_tables(path.read_text("utf-8")), "utf-8")
