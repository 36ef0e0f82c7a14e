from itertools import product

import numpy as np
import pytest
from scipy import stats

from robustsign.results.statistics import holm, images_to_settle, interval, paired_p_value


@pytest.mark.parametrize(("correct", "count"), [(0, 10), (7, 20), (199, 200), (50, 50)])
def test_without_groups_it_is_clopper_pearson(correct, count):
    expected = stats.binomtest(correct, count).proportion_ci(method="exact")
    assert interval(np.arange(count) < correct, np.arange(count)) == pytest.approx(tuple(expected))


def test_where_all_outcomes_are_alike_only_the_groups_count():
    groups = np.repeat(np.arange(20), 30)
    assert interval(np.ones(600, bool), groups) == pytest.approx((0.025 ** (1 / 20), 1))
    assert interval(np.zeros(600, bool), groups) == pytest.approx((0, 1 - 0.025 ** (1 / 20)))


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.98, 0.995])
@pytest.mark.parametrize("correlation", [0.01, 0.3, 0.95])
def test_coverage_in_a_seeded_simulation(rate, correlation):
    """Each group has its own accuracy, drawn so that its images correlate as stated."""
    rng, weight = np.random.default_rng(0), 1 / correlation - 1
    groups = np.repeat(np.arange(80), rng.integers(5, 16, 80))
    covered = 0
    for _ in range(500):
        low, high = interval(rng.random(len(groups)) < rng.beta(rate * weight, (1 - rate) * weight, 80)[groups], groups)
        covered += low <= rate <= high
    # Near 100% a discrete interval can only err on the safe side.
    assert 0.935 <= covered / 500 <= (0.99 if rate == 0.5 else 1)


def test_ignoring_the_groups_would_not_cover():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    intervals = [interval((rng.random(40) < 0.7)[groups], np.arange(400)) for _ in range(200)]
    assert np.mean([low <= 0.7 <= high for low, high in intervals]) < 0.6


def test_images_to_settle_is_the_least_that_would():
    assert images_to_settle(np.ones(10, bool), np.arange(10), lambda low, _: low >= 0.95) == 72
    assert 0.025 ** (1 / 71) < 0.95 <= 0.025 ** (1 / 72)
    assert images_to_settle(np.ones(10, bool), np.arange(10) // 5, lambda low, _: low >= 0.95) == 360
    assert images_to_settle(np.ones(10, bool), np.arange(10), lambda low, _: low >= 1) is None


def test_the_paired_test_is_mcnemars_without_groups():
    first, second = np.array([1] * 12 + [0] * 3 + [1] * 30, bool), np.array([0] * 12 + [1] * 3 + [1] * 30, bool)
    assert paired_p_value(first, second, np.arange(45)) == pytest.approx(stats.binomtest(3, 15).pvalue)
    assert paired_p_value(first, first, np.arange(45)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_paired_test_equals_flipping_every_group(seed):
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(9), 4)
    first, second = rng.random(36) < 0.7, rng.random(36) < 0.45
    differences = (first.astype(int) - second).reshape(9, 4).sum(1)
    flipped = np.array(list(product([1, -1], repeat=9))) @ differences
    assert paired_p_value(first, second, groups) == pytest.approx(np.mean(abs(flipped) >= abs(differences.sum())))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
