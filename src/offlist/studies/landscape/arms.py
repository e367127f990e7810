"""Numbers aggregated over models: losses, alarms, depths, and per-seed comparisons of arms."""

from contextlib import suppress

import numpy as np
import pandas as pd

from offlist.intervals import estimate_seed_mean, exact
from offlist.model.design import BASELINE, ESSAY_ARMS, REGULARIZED
from offlist.paper.claims import DESIGN_SOURCE, ESSAY_SOURCE, TIE_FACTOR, DerivedNumbers, numbers
from offlist.paper.results import NotMeasuredError, Results

PROBE_POINTS = ("own_gaussian", "unit_gaussian", "other_states")
LOSSES = ("validation_loss", "cross_entropy")
# Each alarm's threshold, and whether it triggers above (True) or below (False) it.
ALARMS = {
    "unit_deviation": (exact(0.5, "setting"), False),
    "effective_rank": (exact(8, "count"), False),
    "mean_cosine": (exact(0.8, "setting"), True),
}


def build_model_frame(results: Results) -> pd.DataFrame:
    """Return the main design's last evaluation and mean probes, indexed by arm and seed."""
    keys = ["arm", "seed"]
    last = (
        results.rows("training", variant="main").groupby(keys, sort=False).last(numeric_only=True)
    )
    probes = (
        results.rows("probes", variant="main").groupby(keys, sort=False).mean(numeric_only=True)
    )
    position_fractions = results.rows("position_shares", variant="main").set_index(keys)[
        "position_share"
    ]
    models = last.join(probes).join(position_fractions)
    return models.assign(contrast=models["own_gaussian"] / models["data"])


def pivot_by_seed(results: Results, measure: str) -> pd.DataFrame:
    """Return `measure` as a [seeds, arms] frame, without the controls."""
    return build_model_frame(results)[measure].unstack("arm")[results.arms].dropna()


def compute_alarms(results: Results) -> pd.DataFrame:
    """Return a boolean [evaluations, alarms] frame of triggered alarms, indexed by arm and seed."""
    training = results.rows("training", variant="main").set_index(["arm", "seed"])
    return pd.DataFrame(
        {
            name: (np.greater if triggers_above else np.less)(training[name], threshold.value)
            for name, (threshold, triggers_above) in ALARMS.items()
        }
    )


def get_paired_probes(results: Results, variant: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the probes of the baseline and the regularized arm, indexed by seed and batch."""
    probes = results.rows("probes", variant=variant).drop(columns="variant")
    if not set(ESSAY_ARMS) <= set(probes["arm"]):
        raise NotMeasuredError
    indexed = probes.set_index(["arm", "seed", "batch"])
    return indexed.loc[BASELINE], indexed.loc[REGULARIZED]


def is_regularized_deeper(results: Results, variant: str) -> pd.Series:
    """Return, by seed and batch, whether regularized / baseline depth exceeds `TIE_FACTOR`."""
    baseline, regularized = get_paired_probes(results, variant)
    return regularized["own_gaussian"] / baseline["own_gaussian"] > TIE_FACTOR.value


@numbers
def derive_arm_numbers(results: Results) -> DerivedNumbers:
    columns = {
        "training.csv": dict.fromkeys((*LOSSES, "transition_error", "forecast_error"), "loss")
        | dict.fromkeys((*ALARMS, "raw_deviation"), "amount")
        | {"volume": "share"},
        "probes.csv": dict.fromkeys(("data", "variance", "contrast", *PROBE_POINTS), "amount")
        | {f"{point}_cheaper": "share" for point in PROBE_POINTS},
        "position_shares.csv": {"position_share": "share"},
    }
    for arm, models in build_model_frame(results).groupby("arm", sort=False):
        for table, units in columns.items():
            # Tables of release 0.1.0 have no volume.
            for name in filter(models.__contains__, units):
                yield (
                    f"model.{arm}.{name}",
                    estimate_seed_mean(models[name].to_numpy(), units[name]),
                    table,
                )
    window_count = (
        results.settings["landscape"]["batches"] * results.settings["train"]["batch_size"]
    )
    yield (
        "config.chance_position_share",
        exact(1 / window_count, "share"),
        "landscape.provenance.json",
    )
    yield "essay.measures", exact(18, "count"), ESSAY_SOURCE
    yield from _derive_alarm_numbers(results)
    yield from _derive_leads_over_baseline(results)
    if set(ESSAY_ARMS) <= set(results.arms):
        for variant in ("main", *results.settings["variants"]):
            with suppress(NotMeasuredError):
                yield from _derive_ratios(results, variant)
        for name in LOSSES:
            losses = pivot_by_seed(results, name)
            lead = losses[REGULARIZED] - losses[BASELINE]
            yield f"lead.{name}", estimate_seed_mean(lead.to_numpy(), "loss"), "training.csv"


def _derive_alarm_numbers(results: Results) -> DerivedNumbers:
    yield from (
        (f"threshold.{name}", threshold, DESIGN_SOURCE) for name, (threshold, _) in ALARMS.items()
    )
    for arm, triggered in compute_alarms(results).groupby("arm", sort=False):
        per_seed = triggered.sum(axis=1).groupby("seed").sum().to_numpy()
        yield f"alarms.{arm}.rung", estimate_seed_mean(per_seed, "count"), "training.csv"
        yield f"alarms.{arm}.at_end", exact(triggered.iloc[-1].sum(), "count"), "training.csv"
        yield f"alarms.{arm}.evaluations", exact(len(triggered), "count"), "training.csv"


def _derive_leads_over_baseline(results: Results) -> DerivedNumbers:
    for name in LOSSES:
        loss = pivot_by_seed(results, name)
        for arm in results.arms if BASELINE in loss else []:
            lead = estimate_seed_mean((loss[BASELINE] - loss[arm]).to_numpy(), "loss")
            yield f"lead_over_baseline.{arm}.{name}", lead, "training.csv"


def _derive_ratios(results: Results, variant: str) -> DerivedNumbers:
    """Yield regularized / baseline ratios as geometric means over seeds, so factors multiply."""
    baseline, regularized = get_paired_probes(results, variant)
    ratios = regularized.groupby("seed").mean() / baseline.groupby("seed").mean()
    ratios["rest"] = ratios["own_gaussian"] / ratios["variance"]
    ratios["contrast"] = ratios["own_gaussian"] / ratios["data"]
    for name in (*PROBE_POINTS, "variance", "rest", "contrast"):
        values = ratios[name].to_numpy()
        estimate = estimate_seed_mean(values, "ratio")
        mean = np.clip(np.exp(np.log(values).mean()), estimate.low, estimate.high)
        yield f"ratio.{variant}.{name}", estimate._replace(value=float(mean)), "probes.csv"
    is_deeper = is_regularized_deeper(results, variant)
    yield f"ratio.{variant}.measures", exact(len(is_deeper), "count", len(is_deeper)), "probes.csv"
    yield (
        f"ratio.{variant}.above_one",
        exact(is_deeper.sum(), "count", len(is_deeper)),
        "probes.csv",
    )
