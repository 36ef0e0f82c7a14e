"""The decision rules, against loops that follow their definitions to the letter."""

from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest

from robustsign.attacks.approaches.rules import flickers, rule_named, settling_frame

RULES = ["last", "majority", "1-in-a-row", "2-in-a-row", "3-in-a-row", "9-in-a-row"]


def decided(name, readings):
    seen = [reading for reading in readings if reading != -1]
    if name == "last":
        return seen[-1] if seen else -1
    if name == "majority":
        (first, most), (_, next_most) = [*Counter(seen).most_common(), (-1, 0), (-1, 0)][:2]
        return first if most > next_most else -1
    runs = [reading for reading, run in groupby(readings) if reading != -1 and len(list(run)) >= int(name[0])]
    return runs[-1] if runs else -1


def made_up_tracks():
    """Every track of up to five frames, and seeded long ones whose readings come in runs."""
    rng = np.random.default_rng(0)
    yield from (np.array(list(product((-1, 0, 1, 7), repeat=frames))) for frames in range(1, 6))
    yield np.array([np.repeat(rng.integers(-1, 4, 30), rng.integers(1, 6, 30))[:30] for _ in range(100)])


@pytest.mark.parametrize("name", RULES)
def test_decisions_settling_and_flicker_equal_brute_force(name):
    for tracks in made_up_tracks():
        running = rule_named(name).running(tracks)
        found = zip(running.tolist(), settling_frame(running), flickers(running), strict=True)
        for track, (decisions, settled, changes) in zip(tracks.tolist(), found, strict=True):
            assert decisions == [decided(name, track[: end + 1]) for end in range(len(track))]
            assert settled == min(start for start in range(len(track)) if len(set(decisions[start:])) == 1)
            assert changes == len(list(groupby(one for one in decisions if one != -1))[1:])


@pytest.mark.parametrize("name", RULES)
def test_frames_without_a_reading_in_front_change_nothing(name):
    for tracks in made_up_tracks():
        padded = np.pad(tracks, ((0, 0), (3, 0)), constant_values=-1)
        assert (rule_named(name).running(padded)[:, 3:] == rule_named(name).running(tracks)).all()


@pytest.mark.parametrize("name", RULES)
def test_withstanding_means_that_no_readings_of_the_other_frames_defeat_it(name):
    for safe in product((True, False), repeat=5):
        tracks = product(*([0] if is_safe else [-1, 0, 1, 2] for is_safe in safe))
        assert rule_named(name).withstands(np.array(safe)) == all(decided(name, track) == 0 for track in tracks)
