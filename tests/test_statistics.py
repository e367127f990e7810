import numpy as np
import pytest
from helpers import compute_reference_comparison, draw_tied_arrays
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from offlist import intervals
from offlist.auditing.minima import locate_minima
from offlist.search.statistics import (
    compare_with_minimum,
    compute_relative_threshold,
    compute_shift_free_threshold,
    count_within_threshold,
    select_top_k,
)
from offlist.studies.near_minima.counting import count_near_minima


def test_coverage_and_regret_match_a_worked_example():
    scores = np.array([[4.0, 3, 2, 1], [1, 1, 1, 1], [1, 2, 3, 4]])
    energy = np.array([[5.0, 4, 6, 1], [-1, -3, -3, 0], [2, 2, 7, 2]])
    result = compare_with_minimum(scores, energy, [1, 2, 4])
    assert result.minimum.tolist() == [3, 1, 3]
    assert result.rank.tolist() == [3, 1, 0]
    assert result.picks.tolist() == [[0, 1, 3], [0, 1, 1], [3, 3, 3]]
    assert result.regret.tolist() == [[4, 3, 0], [2, 0, 0], [0, 0, 0]]
    assert [intervals.estimate_coverage(result.rank[None], k, None).value for k in (1, 2, 4)] == [
        1 / 3,
        2 / 3,
        1,
    ]


@given(draw_tied_arrays(), st.lists(st.integers(1, 80), min_size=1, max_size=3))
def test_compare_with_minimum_matches_the_reference(arrays, list_sizes):
    result = compare_with_minimum(*arrays, list_sizes)
    for row, (scores, energy) in enumerate(zip(*arrays, strict=True)):
        expected = compute_reference_comparison(scores, energy, list_sizes)
        for name in ("minimum", "rank", "picks", "regret"):
            assert getattr(result, name)[row].tolist() == expected[name]


@pytest.mark.parametrize("level_count", [2, 50, 10**6])
@pytest.mark.parametrize(("action_count", "list_size"), [(5003, 8), (16_392, 1024), (300, 128)])
def test_select_top_k_matches_a_stable_sort(rng, level_count, action_count, list_size):
    scores = rng.integers(level_count, size=(3, action_count)).astype(np.float32)
    scores[0, -3:] = level_count  # the top scores are in the remainder outside all groups
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :list_size]
    assert (select_top_k(scores, list_size) == expected).all()


def test_near_minima_counts_match_a_worked_example():
    energy = np.array([[100.0, 105, 105.1, 300, 400], [-100, -95, -94.9, -100, 0], [0, 0, 1, 2, 3]])
    lowest, median = energy.min(1), np.median(energy, axis=1)
    assert count_within_threshold(energy, compute_relative_threshold(lowest, 0.05)).tolist() == [
        2,
        3,
        2,
    ]
    assert count_within_threshold(
        energy, compute_shift_free_threshold(lowest, median, 0.05)
    ).tolist() == [1, 2, 2]


def test_energy_shift_changes_only_the_relative_count(rng):
    energy = rng.random((5, 500)) + 1

    def count_both_definitions(energy):
        lowest, median = energy.min(1), np.median(energy, axis=1)
        thresholds = (
            compute_relative_threshold(lowest, 0.05),
            compute_shift_free_threshold(lowest, median, 0.05),
        )
        return [count_within_threshold(energy, threshold) for threshold in thresholds]

    before, after = count_both_definitions(energy), count_both_definitions(energy + 8)
    assert (after[0] > before[0]).all()
    assert (after[1] == before[1]).all()


def test_threshold_between_float32_values_is_not_rounded_up():
    above_one = np.nextafter(np.float32(1), np.float32(2))
    threshold = np.array([float(above_one) - 1e-12])
    assert count_within_threshold(np.array([[1, above_one]], np.float32), threshold).tolist() == [1]


@pytest.mark.parametrize(("tolerance", "expected_rescan_count"), [(0.001, 0), (0.5, 6)])
def test_count_near_minima_rescans_only_when_the_stored_head_is_too_short(
    rng, tolerance, expected_rescan_count
):
    energy = (1 + rng.random((6, 200))).astype(np.float32)
    head = energy.argsort(1)[:, :10]
    stored = {
        "head_actions": head,
        "head_energies": np.take_along_axis(energy, head, 1),
        "median": np.median(energy, axis=1),
    }
    query_ids, rescanned_rows = energy.argsort(1)[:, [0, 40, 199]], []
    counts = count_near_minima(
        stored, query_ids, tolerance, lambda row: rescanned_rows.append(row) or energy[row]
    )
    is_near_minimum = energy <= energy.min(1, keepdims=True) * (1 + tolerance)
    assert len(rescanned_rows) == expected_rescan_count
    assert (counts.relative == is_near_minimum.sum(1)).all()
    assert (counts.is_near_minimum == np.take_along_axis(is_near_minimum, query_ids, 1)).all()


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 96), (96, 96), (7, 20), (1, 1)])
def test_wilson_interval_matches_scipy(success_count, trial_count):
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert intervals.compute_wilson_limits(
        success_count / trial_count, trial_count
    ) == pytest.approx(tuple(expected), abs=1e-12)


def test_rate_and_wilson_interval_use_every_seed():
    estimate = intervals.share_of_positions(np.array([[True] * 50, [False] * 50]), None)
    assert estimate.value == 0.5 and estimate.low + estimate.high == pytest.approx(1)


@pytest.mark.parametrize("action_count", [255, 256, 1500, 4096, 17_011])
@pytest.mark.parametrize("level_count", [3, 40, 3000, 10**6])
def test_locate_minima_matches_the_reference_for_any_row_length_and_tie_rate(
    rng, action_count, level_count
):
    scores, noise = rng.integers(level_count, size=(2, 12, action_count)).astype(np.float32)
    # The noise scale grows by row, so the minimum's rank ranges from 0 to arbitrary.
    energy = (noise * np.geomspace(1e-4, 30, 12)[:, None] - scores).round().astype(np.float32)
    # These entries are in the groups' last, partial layer.
    scores[0, -1], energy[1, -1] = level_count, -2 * level_count
    scores[2, 20:], energy[2, 20:], scores[3, 0] = -np.inf, np.inf, level_count
    for list_sizes, tolerance in (([128, 1, 8], 0), ([3, 2000, 10**6], 0.002), ([8], 0.5)):
        expected = [
            compute_reference_comparison(*row_pair, list_sizes, tolerance)
            for row_pair in zip(scores, energy, strict=True)
        ]
        result = locate_minima(scores, energy, list_sizes, tolerance, 0)._asdict()
        regret = np.sum([expected_row["regret"] for expected_row in expected], axis=0)
        assert result.pop("regret") == pytest.approx(regret)
        for name, values in result.items():
            assert values.tolist() == [expected_row[name] for expected_row in expected], name
