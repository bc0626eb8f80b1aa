"""The tuner's choices, on made-up scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from fairseq_levt.decoding.options import TuningGrid
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.text.scoring.bootstrap import CorpusScore
from fairseq_levt.translation.tuning import Trial, Tuner

LINES = 200
DIFFICULTY = np.random.default_rng(0).normal(30, 10, LINES)
NOISE = np.resize([5.0, -5.0], LINES)


def score(gain):
    return CorpusScore([[each, 1] for each in DIFFICULTY + gain], lambda sums: sums[0] / sums[1])


def tuned(gain, current, grids, passes=lambda settings: 1):
    """The best settings, and all that were tried."""
    tried = []

    def run(settings):
        tried.append(settings)
        return Trial(settings, [], passes(settings), score(gain(settings)))

    tuner = Tuner(run=run, show=lambda *_: None, speed_settings=["speed"])
    return tuner.best(current, grids), tried


def test_the_test_is_paired():
    assert score(0.1).exceeds(score(0)) and score(0.1).interval()[0] < score(0).value
    assert not score(0.1 + NOISE).exceeds(score(0))
    assert not score(0).exceeds(score(0))
    assert (-score(0)).exceeds(-score(0.1))


@pytest.mark.parametrize(("gain", "expected"), [(0, 1), (0.1 + NOISE, 1), (2 + NOISE, 2)])
def test_a_value_must_win_beyond_noise(gain, expected):
    best, _ = tuned(lambda s: gain * (s["x"] == 2), {"x": 1}, [TuningGrid({}, {"x": (0, 1, 2)})])
    assert best == {"x": expected}


@pytest.mark.parametrize(
    ("name", "gain", "passes", "expected"),
    [("speed", 0, 0.5, 0), ("speed", -0.1, 0.5, 1), ("speed", 0, 0.95, 1), ("length", 0, 0.5, 1)],
)
def test_a_speed_setting_may_win_by_speed_at_no_loss(name, gain, passes, expected):
    best, _ = tuned(
        lambda settings: 0 if settings[name] else gain,
        {name: 1},
        [TuningGrid({}, {name: (0, 1)})],
        lambda settings: settings[name] or passes,
    )
    assert best == {name: expected}


def test_values_beyond_a_clearly_worse_one_are_not_tried():
    best, tried = tuned(lambda s: -abs(s["x"] - 4), {"x": 2}, [TuningGrid({}, {"x": range(9)})])
    assert (best, [settings["x"] for settings in tried]) == ({"x": 4}, [2, 1, 3, 4, 5])


@pytest.mark.parametrize("start", [0, 10])
@pytest.mark.parametrize(("refinement_gain", "expected"), [(-0.5, (0, 3.0)), (0.5, (10, 1.0))])
def test_iterations_are_compared_at_their_own_best_penalties(start, refinement_gain, expected):
    def gain(settings):
        iterations, penalty = settings["first_pass_iterations"], settings["blank_penalty"]
        if iterations == 0:
            return -abs(penalty - 3)
        return refinement_gain - abs(penalty - 1) - (iterations < 10)

    current = {"first_pass_iterations": start, "blank_penalty": 1.0 if start else 3.0}
    current |= {"eos_penalty": 0.0, "skip_threshold": 1.0}
    config = SimpleNamespace(ctc=True, scorer_layers=0)
    best, _ = tuned(gain, current, LevenshteinOptions(**current).tuning_grids(config))
    assert (best["first_pass_iterations"], best["blank_penalty"]) == expected
