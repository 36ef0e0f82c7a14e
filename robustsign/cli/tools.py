"""The smaller commands: data, predict, export, replay and selftest."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from robustsign.attacks.noise.square import as_logits
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide
from robustsign.cli.context import Context
from robustsign.cli.failures import OTHER_FAILURE
from robustsign.cli.terminal import print_table, say
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.data.dataset import NO_GROUP, SPLITS
from robustsign.data.loading import open_dataset
from robustsign.data.photos import open_photo
from robustsign.data.sheets import contact_sheet, png
from robustsign.evaluation.replay import reopen, replay
from robustsign.results.files import read_info


def describe_data(context: Context, path: str) -> None:
    settings = context.settings.data
    dataset = open_dataset(path, settings.crop, True, settings.variant)  # showing bad files is its job
    say(f"Layout: {dataset.layout}")
    say(
        f"Images: {len(dataset)} in {len(dataset.class_names)} classes"
        + ", with no splits, so all are test images" * (not dataset.has_splits)
    )
    splits = [split for split in SPLITS if len(dataset.indices(split))]
    for split in splits:
        groups = dataset.groups[dataset.indices(split)]
        grouping = "groups unknown" if NO_GROUP in groups else f"{len(np.unique(groups))} groups"
        say(f"  {split}: {len(groups)} images, {grouping}")
    counts = [
        np.bincount(dataset.labels[dataset.indices(split)], minlength=len(dataset.class_names)) for split in splits
    ]
    ids: Sequence[object] = dataset.class_ids or [""] * len(dataset.class_names)
    print_table(("id", "class", *splits), zip(ids, dataset.class_names, *counts, strict=True))
    if labelled := dataset.factors | dataset.attributes:
        say("Factors: " + ", ".join(f"{name} ({len(np.unique(values))} values)" for name, values in labelled.items()))
    say(f"Skipped: {len(dataset.bad_files)} unreadable or missing, {len(dataset.unlabelled_files)} without a label")
    for fault in (*dataset.bad_files[:50], *(f"{file} has no label" for file in dataset.unlabelled_files[:10])):
        say(f"  {fault}")
    if dataset.bad_files:
        say("Other commands stop at unreadable or missing images unless they are given --skip-bad.")
    with context.run.locked():
        sheet = context.run.folder / "contact-sheet.png"
        storage.write_bytes(sheet, png(np.asarray(contact_sheet(dataset))))
    say(f"Contact sheet: {sheet}")


@torch.no_grad()
def predict(context: Context, photos: Sequence[Path], sources: Sequence[str]) -> None:
    models, rows = context.open_models(sources), []
    for path in photos:
        photo = open_photo(path)
        for model in models:
            resized = photo.resize(model.target.size[::-1], Image.Resampling[model.target.resize.upper()])
            scores = model(to_floats(np.array(resized)[None]))
            output = int(decide(scores))
            name = "no answer" if output < 0 else model.class_names[output] if model.class_names else output
            rows.append((path, model.name, name, f"{as_logits(scores).softmax(1)[0, output]:.3f}"))
    print_table(("photo", "model", "class", "softmax score"), rows)


def export(context: Context, sources: Sequence[str], output: Path | None) -> None:
    from robustsign.models.export import export_onnx

    context.device = torch.device("cpu")
    models = context.open_models(sources)
    if output and not output.is_dir() and len(models) > 1:
        raise InputError(f"{output} can hold one model, and {len(models)} were chosen. Name one with --model.")
    for model in models:
        path = (
            output
            if output and not output.is_dir()
            else (output or context.run.folder / "exports") / f"{model.name}.onnx"
        )
        export_onnx(model, path)
        say(f"Wrote {path}")


def replay_run(context: Context, folder: Path, sources: Sequence[str]) -> int:
    info, rows, faults = read_info(folder), [], []
    if sources and len(sources) != len(info["models"]):
        raise InputError(f"Give one --model for each model of the run, in this order: {', '.join(info['models'])}.")
    for name, source in zip_longest(info["models"], sources):
        model = reopen(folder, name, info, source, context.device, context.trust)
        examples = [example for example in info.get("examples", []) if example["model"] == name]
        for condition, tally in replay(folder, model, examples).items():
            rows.append((name, condition, tally.confirmed + len(tally.faults), tally.confirmed))
            faults += tally.faults
    print_table(("model", "condition", "examples", "confirmed"), rows)
    for fault in faults:
        say(fault)
    say(f"{sum(row[3] for row in rows)} of {sum(row[2] for row in rows)} examples confirmed.")
    return OTHER_FAILURE if faults else 0


def selftest(context: Context) -> int:
    from robustsign.cli.selftest import run_selftest

    logging.getLogger("robustsign").setLevel(logging.ERROR)  # its models are odd on purpose
    cases = list(run_selftest(context.settings.device))
    rows = [
        (
            c.model,
            c.condition,
            f"{c.expected}{'' if c.exact else ' or unreliable'}",
            c.found,
            c.status,
            "pass" if c.passed else "FAIL",
        )
        for c in cases
    ]
    print_table(("model", "condition", "expected", "found", "status", "result"), rows)
    say(f"Counts are images still correct. {sum(case.passed for case in cases)} of {len(cases)} checks passed.")
    return 0 if all(case.passed for case in cases) else OTHER_FAILURE
