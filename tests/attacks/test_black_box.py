"""Models without a usable gradient: transfer from a stand-in, and the search that needs only answers."""

import numpy as np
import pytest
import torch

import robustsign
from robustsign.cli.selftest import DISGUISES, Disguised, linear_problem
from robustsign.evaluation import transfer
from robustsign.evaluation.runner import Subject
from tests.helpers import class_folders


@pytest.mark.parametrize(
    ("name", "needed"), [("linear", False), ("hard vote", False), ("NaN gradient", True), ("black box", True)]
)
def test_a_stand_in_is_needed_only_where_repair_gives_no_gradient(name, needed, tmp_path):
    linear = linear_problem()[0]
    network = Disguised(linear, DISGUISES[name][0]) if name in DISGUISES else lambda x: linear(torch.from_numpy(x))
    subject = Subject(robustsign.load_model(network, image_size=12), np.arange(3), np.arange(12))
    assert transfer.is_needed(subject, robustsign.load_dataset(class_folders(tmp_path))) == needed
