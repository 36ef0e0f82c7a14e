"""Codes whose scores are known exactly."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from robustsign.study.disentanglement import scores, votes
from robustsign.study.disentanglement.measure import measure

# A whole grid, twice over, so that the factors are exactly independent.
FACTORS = np.tile(np.indices((5, 5, 5)).reshape(3, -1).T, (12, 1))
IDENTITY = FACTORS - 2.0
TOP = ("dci", "dci_completeness", "dci_informativeness", "mig", "sap_continuous", "metric_i", "metric_ii")


def scored(codes):
    return measure(codes.__getitem__, FACTORS)


@pytest.fixture(scope="module")
def perfect():
    return scored(IDENTITY)


def test_the_identity_scores_full_marks(perfect):
    for name in (*TOP, *(name for name in perfect if name.startswith("metric_iii") and "informativeness" not in name)):
        assert perfect[name] == pytest.approx(1, abs=0.01), name
    assert perfect["metric_iii_lasso_informativeness"] == pytest.approx(0.02, abs=0.002)  # Lasso's shrinkage
    assert perfect["metric_iii_forest_informativeness"] < 0.001 and perfect["sap"] > 0.15


def test_order_sign_and_constant_latents_change_nothing(perfect):
    padded = np.column_stack([np.zeros(len(IDENTITY)), -IDENTITY[:, [2, 0, 1]], np.full(len(IDENTITY), 7)])
    assert scored(padded) == pytest.approx(perfect, abs=1e-6)


def test_duplicates_have_no_gap_but_stay_disentangled():
    found = scored(np.hstack([IDENTITY, IDENTITY]))
    assert [found[name] for name in ("mig", "sap", "sap_continuous")] == [0, 0, 0]
    assert found["dci"] == pytest.approx(1) and found["metric_i"] == found["metric_ii"] == 1
    assert found["dci_completeness"] == pytest.approx(1 - np.log(2) / np.log(6), abs=0.03)


def test_a_rotation_of_two_factors_entangles_just_those():
    rotated = IDENTITY @ np.array([[1, 1, 0], [1, -1, 0], [0, 0, 2**0.5]]) / 2**0.5
    assert scores.mig(rotated, FACTORS) == pytest.approx(1 / 3)
    assert scores.sap_continuous(rotated, FACTORS) == pytest.approx(1 / 3)
    mixed, weight = 1 - np.log(2) / np.log(3), 2 * 2**0.5
    lasso = scores.metric_iii(rotated, FACTORS, scores.REGRESSORS["lasso"])
    assert lasso[:2] == pytest.approx([(weight * mixed + 1) / (weight + 1)] * 2, abs=0.01)
    assert scored(rotated)["dci"] == pytest.approx((2 * mixed + 1) / 3, abs=0.03)


def test_noise_scores_nothing():
    found = scored(np.random.default_rng(0).normal(size=(len(FACTORS), 4)))
    assert max(found[name] for name in ("dci", "dci_completeness", "mig", "sap_continuous")) < 0.02
    assert found["dci_informativeness"] == pytest.approx(1 / 5, abs=0.04) and found["metric_i"] < 0.5
    assert found["metric_iii_lasso_informativeness"] == pytest.approx(1, abs=0.02)


def test_a_collapsed_code_scores_nothing_and_does_not_fail():
    found = scored(np.ones((len(FACTORS), 4)))
    assert found["dci"] == found["mig"] == found["sap_continuous"] == 0 and found["metric_i"] == 1 / 3


def test_metric_ii_is_not_given_where_no_two_images_differ_in_one_factor():
    factors = np.arange(20)[:, None].repeat(2, 1)
    assert votes.one_factor_varied(factors.__getitem__, factors, np.ones(2), np.random.default_rng(0)) is None


def test_the_scores_equal_those_that_disent_0_8_gives_for_the_same_codes():
    rng = np.random.default_rng(0)
    factors = rng.integers(0, (3, 4, 5), (900, 3))
    codes = factors @ (np.eye(3, 5) + 0.25 * rng.normal(size=(3, 5))) + 0.3 * rng.normal(size=(900, 5))
    found = [metric(codes, factors) for metric in (scores.mig, scores.sap, scores.sap_continuous)]
    assert found == pytest.approx([0.444296, 0.157778, 0.464985], abs=1e-5)
    boosted = scores.dci(codes, factors, GradientBoostingClassifier(random_state=0))
    assert boosted == pytest.approx([0.6426, 0.5768, 0.8633], abs=0.005)  # its own is unseeded
    assert scores.dci(codes, factors) == pytest.approx(boosted, abs=0.02)
