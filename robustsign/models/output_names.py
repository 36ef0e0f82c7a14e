"""The label of each output of a user's model: from --classes, or else from its file."""

from collections.abc import Sequence

from robustsign.classifiers.formats.supplied import Supplied
from robustsign.core.errors import InputError, some
from robustsign.core.text import whole_number
from robustsign.data import gtsrb
from robustsign.data.classes import class_index, read_classes
from robustsign.data.dataset import Dataset

TEXT_ORDER = "text-order"  # as --classes: 0, 1, 10, 11, …, 2, as training code sorts folders that have numbers as names
Names = tuple[Sequence[str] | None, Sequence[int] | None]  # with the ids, where those are known


def output_names(supplied: Supplied, outputs: int, given: str | Sequence[str] | None, dataset: Dataset | None) -> Names:
    if given == TEXT_ORDER:
        return [str(number) for number in in_text_order(outputs, dataset)], None
    if given:
        names, ids = read_classes(given)
        if len(names) != outputs:
            raise InputError(f"--classes lists {len(names)} classes, but {supplied.name} has {outputs} outputs.")
        return names, ids
    if "classes" in supplied.facts:  # one of our exports
        return supplied.facts["classes"], supplied.facts["class_ids"]
    return _stated(supplied, outputs, dataset) if supplied.class_names else (None, None)


def in_text_order(outputs: int, dataset: Dataset | None) -> list[int]:
    ids = dataset.class_ids if dataset else None
    return sorted(ids if ids and len(ids) == outputs else range(outputs), key=str)


def _stated(supplied: Supplied, outputs: int, dataset: Dataset | None) -> Names:
    names = list(supplied.class_names or ())
    if len(names) != outputs:
        supplied.notes.append(f"names {len(names)} classes for its {outputs} outputs, so the names are ignored.")
        return None, None
    if all(whole_number(name) is not None for name in names):
        return names, None
    ids = [class_index(name, gtsrb.CLASS_NAMES) for name in names]
    if None not in ids:
        return names, [number for number in ids if number is not None]
    if dataset and dataset.class_ids and any(class_index(name, names) is None for name in dataset.class_names):
        supplied.notes.append(
            f"names its classes otherwise than the data ({some(names, 3)}), so class N is taken to be output N. "
            "If not, pass --classes."
        )
        return None, None
    return names, list(range(outputs))
