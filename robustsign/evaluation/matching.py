"""Matches a model's outputs to a dataset's classes."""

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.data.classes import class_index
from robustsign.data.dataset import Dataset
from robustsign.models.model import Model


def outputs_of_classes(model: Model, dataset: Dataset, tested: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """For each class of the data the model's output, or -1, and notes on what had to be assumed."""
    names, ids, notes = dataset.class_names, dataset.class_ids, []
    if model.class_names is not None:
        outputs = [class_index(name, model.class_names, model.class_ids) for name in names]
        # A model that calls its classes by number is matched to the ids of named data.
        by_id = [class_index(number, model.class_names) for number in ids or ()]
        outputs = [number if named is None else named for named, number in zip(outputs, by_id or outputs, strict=True)]
        problem = f"Its classes are: {some(model.class_names, 10)}."
    elif ids is not None:
        outputs = [number if number < model.outputs else None for number in ids]
        problem = f"It has {model.outputs} outputs, numbered from 0."
    elif model.outputs == len(names):
        outputs, problem = list(range(len(names))), ""
        notes.append(
            f"The outputs of {model.name} are taken to be in this order: {some(names, 8)}. If not, pass --classes."
        )
    else:
        raise InputError(
            f"{model.name} has {model.outputs} outputs, and the data has {len(names)} named classes ({some(names)}). "
            "Pass --classes with a file that gives the label of each output."
        )
    lacking = [label for label in np.unique(dataset.labels[tested]) if outputs[label] is None]
    if lacking:
        shown = [names[c] if ids is None or names[c] == str(ids[c]) else f"{ids[c]} ({names[c]})" for c in lacking]
        raise InputError(
            f"{model.name} has no output for these classes of the data: {some(shown)}. {problem} "
            + ("Use data with its classes." if model.is_ours else "Give the label of each output with --classes.")
        )
    return np.array([-1 if output is None else output for output in outputs]), notes
