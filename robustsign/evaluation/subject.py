"""A model under test."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from robustsign.models.model import Model
from robustsign.threats.threat import Attack, BaseThreat, Corruption


@dataclass(frozen=True, eq=False)
class Subject:
    """A model, matched to the data."""

    model: Model
    outputs: np.ndarray  # for each class of the data, the model's output
    order: np.ndarray  # the signs that it may be tested on; every sample is a beginning of it
    identity: str = ""  # of the model, as far as its outcomes depend on it
    first_scores: Mapping[str, Tensor] | None = None  # on a fixed sample, where they are part of that

    def can_face(self, threat: BaseThreat) -> bool:
        if self.model.is_rig:
            return isinstance(threat, Corruption)
        needs_gradients = isinstance(threat, Attack) and threat.needs_gradients
        return self.model.has_gradients or not needs_gradients
