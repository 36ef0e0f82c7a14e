import numpy as np
import pytest
import torch

from robustsign.config.training import Schedule
from robustsign.training.loop import Objective, accuracy_has_levelled_off, train


class Scripted(Objective):
    """Reports the given validation accuracies, one per review."""

    def __init__(self, accuracies):
        super().__init__()
        self.weight, self.accuracies = torch.nn.Parameter(torch.ones(1)), iter(accuracies)

    def loss(self, done):
        return self.weight.square().sum()

    def review(self):
        return {"validation": next(self.accuracies)}

    def has_levelled_off(self, first_half, second_half):
        return accuracy_has_levelled_off(first_half, second_half)


@pytest.mark.parametrize(
    ("accuracies", "converged"),
    [
        ([0.5, 0.8, *[0.9] * 8], True),
        (np.linspace(0.5, 0.9, 10), False),  # still rising
        ([*[0.9] * 9, 0.6], False),  # collapsed at the end
        ([0.9] * 4, False),  # too short to tell
    ],
)
def test_a_model_has_converged_if_the_second_half_of_its_steps_gained_nothing(accuracies, converged):
    record = train("it", Scripted(map(float, accuracies)), Schedule(steps=len(accuracies), review_interval=1), 0)
    assert record.converged is converged and record.steps == len(accuracies)
