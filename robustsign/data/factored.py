"""Datasets that are known by their factors, and have neither classes nor splits of their own."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from PIL import Image

from robustsign.data.dataset import NO_GROUP, Dataset


def from_factors(
    layout: str,
    read: Callable[[int], Image.Image],
    values: Mapping[str, np.ndarray],
    classified: str,
    digest: str,
    class_names: Sequence[str] = (),
) -> Dataset:
    """Each factor's values are numbered from 0, and the factor `classified` serves as the class."""
    factors = {name: np.unique(column, return_inverse=True)[1] for name, column in values.items()}
    labels = factors[classified]
    numbered = [f"{classified}_{number}" for number in range(labels.max() + 1)]
    return Dataset(
        read=read,
        labels=labels,
        class_names=class_names if len(class_names) == len(numbered) else numbered,
        splits=np.full(len(labels), "test"),
        has_splits=False,
        groups=np.full(len(labels), NO_GROUP),
        files=[f"{layout}[{index}]" for index in range(len(labels))],
        digest=digest,
        layout=layout,
        source=layout,
        factors={name: column for name, column in factors.items() if column.any()},
        size=(64, 64),
    )
