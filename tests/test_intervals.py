"""Intervals for clustered positions: references, simulated coverage, and use in the chapter."""

import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from results_builder import INCONCLUSIVE, UNMEASURED, ResultsBuilder
from scipy import stats

from offlist.intervals import estimate_clustered_mean, share_of_positions
from offlist.paper import style
from offlist.pipeline.tabulate import _serialize_table, row
from offlist.plumbing.errors import OfflistError

TRIAL_COUNT = 1000
TEXT_COUNTS = (2, 4, 8, 32)


def draw_documents(rng, text_count):
    """Return each position's text. Lengths are log-normal, with a median of 33."""
    return np.repeat(
        np.arange(text_count), np.ceil(rng.lognormal(3.5, 0.8, text_count)).astype(int)
    )


def make_proportion_scenario(alpha, beta):
    def draw_values(rng, documents):
        return rng.random(len(documents)) < rng.beta(alpha, beta, documents[-1] + 1)[documents]

    return draw_values, alpha / (alpha + beta), "share"


def make_count_scenario(sigma):
    def draw_values(rng, documents):
        text_means = rng.lognormal(1, sigma, documents[-1] + 1)[documents]
        return 1 + rng.poisson(text_means * rng.exponential(size=len(documents)))

    return draw_values, 1 + math.exp(1 + sigma**2 / 2), "count"


def make_difference_scenario(alpha, beta, loss_rate):
    draw_wins, win_rate, _ = make_proportion_scenario(alpha, beta)

    def draw_values(rng, documents):
        return draw_wins(rng, documents).astype(int) - (rng.random(len(documents)) < loss_rate)

    return draw_values, win_rate - loss_rate, "points"


def draw_normal_values(rng, documents):
    return rng.normal(size=documents[-1] + 1)[documents] + rng.normal(size=len(documents))


SCENARIOS = {
    "rates_around_50": make_proportion_scenario(2, 2),
    "rates_at_both_extremes": make_proportion_scenario(0.5, 0.5),
    "rates_around_2": make_proportion_scenario(0.5, 24.5),
    "rates_around_90": make_proportion_scenario(9, 1),
    "rates_around_95": make_proportion_scenario(4.75, 0.25),
    "skewed_counts": make_count_scenario(0.5),
    "strongly_skewed_counts": make_count_scenario(0.8),
    "normal_values": (draw_normal_values, 0, "amount"),
    "paired_differences": make_difference_scenario(2, 6, 0.05),
}


def simulate_coverage(scenario, text_count, trial_count=TRIAL_COUNT):
    draw_values, true_mean, unit = SCENARIOS[scenario]
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        documents = draw_documents(rng, text_count)
        values = draw_values(rng, documents)[None]
        if unit == "share":
            estimate = share_of_positions(values, documents)
        else:
            estimate = estimate_clustered_mean(values, documents, unit)
        covered_count += estimate.low <= true_mean <= estimate.high
    return covered_count / trial_count


@pytest.mark.parametrize("text_count", TEXT_COUNTS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_simulated_coverage_is_at_least_92_percent(scenario, text_count):
    assert simulate_coverage(scenario, text_count) >= 0.92


def compute_reference_jackknife(values, documents):
    """Return the variance and the t quantile, by deleting one text at a time."""
    texts, sizes = np.unique(documents, return_counts=True)
    squares = [(values[documents != text].mean() - values.mean()) ** 2 for text in texts]
    quantile = stats.t.ppf(0.975, sizes.sum() ** 2 / (sizes**2).sum() - 1)
    return (len(texts) - 1) * np.mean(squares), quantile


def test_proportion_interval_equals_reference_korn_graubard(rng):
    documents = draw_documents(rng, 12)
    hits = SCENARIOS["rates_around_50"][0](rng, documents)
    variance, quantile = compute_reference_jackknife(hits, documents)
    proportion = hits.mean()
    size = proportion * (1 - proportion) / variance
    size *= (stats.t.ppf(0.975, len(hits) - 1) / quantile) ** 2
    successes = size * proportion
    expected = (
        stats.beta.ppf(0.025, successes, size - successes + 1),
        stats.beta.ppf(0.975, successes + 1, size - successes),
    )
    assert share_of_positions(hits[None], documents)[1:3] == pytest.approx(expected)


def test_mean_interval_equals_reference_jackknife(rng):
    documents = draw_documents(rng, 12)
    values = draw_normal_values(rng, documents)
    variance, quantile = compute_reference_jackknife(values, documents)
    expected = values.mean() + quantile * math.sqrt(variance) * np.array([-1, 1])
    assert estimate_clustered_mean(values[None], documents, "amount")[1:3] == pytest.approx(
        expected
    )


def test_equal_lengths_give_the_t_interval_of_the_text_means(rng):
    documents = np.repeat(np.arange(6), 40)
    values = draw_normal_values(rng, documents)
    expected = stats.ttest_1samp(values.reshape(6, 40).mean(1), 0).confidence_interval()
    assert estimate_clustered_mean(values[None], documents, "amount")[1:3] == pytest.approx(
        tuple(expected)
    )


@pytest.mark.parametrize("is_hit", [False, True])
def test_constant_proportion_counts_each_text_as_one_trial(is_hit):
    estimate = share_of_positions(np.full((3, 128), is_hit), np.arange(128) % 16)
    expected = stats.binomtest(16 * is_hit, 16).proportion_ci(method="exact")
    assert estimate[1:3] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("unit", "limits"), [("share", (0, 1)), ("points", (-1, 1))])
def test_interval_is_clipped_to_the_unit_range(unit, limits):
    assert (
        estimate_clustered_mean(np.array([[0, 0, 1, 1]]), np.array([0, 0, 1, 1]), unit)[1:3]
        == limits
    )


def test_count_interval_is_finite_for_extremely_unequal_lengths():
    values = np.arange(1001)[None] == 1000
    estimate = estimate_clustered_mean(values, values[0], "count")
    assert estimate.low == 0 and estimate.value < estimate.high < math.inf


def test_single_text_gives_the_unit_range():
    values, documents = np.array([[0, 1, 1]]), np.zeros(3, int)
    assert share_of_positions(values, documents)[1:] == (0, 1, 3, "share", "undefined")
    assert estimate_clustered_mean(values, documents, "count")[1:] == (
        0,
        math.inf,
        3,
        "count",
        "undefined",
    )


def test_constant_unbounded_values_give_no_interval():
    estimate = estimate_clustered_mean(np.full((1, 128), 3), np.arange(128) % 2, "count")
    assert estimate.interval == "undefined"


def test_csv_stores_infinite_limits_only_for_an_undefined_interval():
    estimate = estimate_clustered_mean(np.array([[1.0, 2.0]]), np.zeros(2, int), "amount")
    frame = pd.read_csv(
        io.StringIO(_serialize_table("a.csv", [row(estimate)])), keep_default_na=False
    )
    assert (frame["low"][0], frame["high"][0]) == (-math.inf, math.inf)
    assert not style.compute_error_bars(frame).any()
    for invalid in (estimate._replace(interval="documents"), estimate._replace(value=math.nan)):
        with pytest.raises(OfflistError, match=r"a\.csv"):
            _serialize_table("a.csv", [row(invalid)])


def test_two_test_documents_give_no_verdict_on_a_mean_near_its_threshold(tmp_path):
    """A corpus of 20 documents has 2 test documents; their means here are 2.09 and 2.15."""
    counts = np.array([[3] * 9 + [2] * 91 + [3] * 15 + [2] * 85])
    estimate = estimate_clustered_mean(counts, np.repeat([0, 1], 100), "count")
    builder = ResultsBuilder(tmp_path)
    builder.set_columns("near_minima", "measure == 'mean'", **estimate._asdict())
    assert estimate.value == pytest.approx(2.12)
    assert builder.write_summary()["many_minima"]["verdict"] == INCONCLUSIVE


def set_single_text_intervals(builder):
    for name, frame in builder.results.frames.items():
        for unit in frame["unit"].unique() if "interval" in frame else []:
            query = f"unit == '{unit}' and interval in ('documents', 'wilson')"
            if frame.eval(query).any():
                estimate = estimate_clustered_mean(np.zeros((1, 1)), np.zeros(1, int), unit)
                builder.set_columns(
                    name, query, low=estimate.low, high=estimate.high, interval="undefined"
                )


@pytest.mark.slow
def test_undefined_intervals_give_valid_json_and_no_verdict(tmp_path):
    builder = ResultsBuilder(tmp_path)
    set_single_text_intervals(builder)
    claims = builder.write_summary()
    for name in ("default_hits", "many_minima", "real_many_minima", "missing_costs_words"):
        assert [claims[name][key] for key in ("verdict", "low", "high")] == [
            INCONCLUSIVE,
            None,
            None,
        ]
    numbers = json.loads(builder.summary_paths[0].read_text(), parse_constant=pytest.fail)[
        "numbers"
    ]
    assert numbers["claim.many_minima"]["high"] is None
    markdown = builder.render_markdown()
    assert "(no interval)" in markdown and "95% interval:" not in markdown


def test_chapter_keeps_its_findings_when_full_coverage_is_inconclusive(tmp_path, capsys):
    builder = ResultsBuilder(tmp_path)
    for table, frame in builder.results.frames.items():
        if table.endswith(("coverage", "search", "guided_scan")):
            documents = np.arange(16 if table == "guided_scan" else 25)
            for value in set(frame.query("unit == 'share'")["value"]) & {0, 1}:
                estimate = share_of_positions(np.full((1, len(documents)), value), documents)
                query = f"unit == 'share' and value == {value}"
                builder.set_columns(table, query, low=estimate.low, high=estimate.high)
    claims = builder.write_summary()
    assert claims["default_hits"]["verdict"] == INCONCLUSIVE
    markdown = builder.render_markdown()
    assert capsys.readouterr().err == ""
    assert (
        "cannot settle that last point" in markdown and "there is little to search for" in markdown
    )


def test_guided_near_minima_are_not_judged_under_another_tolerance(tmp_path):
    builder = ResultsBuilder(tmp_path)
    assert builder.write_summary()["real_many_minima"]["verdict"] != UNMEASURED
    for record in builder.results.provenance.values():
        if "near_minima" in record["settings"]:
            record["settings"]["near_minima"]["tolerance"] = 0.1
    assert builder.write_summary()["real_many_minima"]["verdict"] == UNMEASURED
    markdown = builder.render_markdown()
    assert "(ours: [10%]" in markdown and "On average the decoder" not in markdown
