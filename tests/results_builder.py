"""Edits to a stored copy of the default run's tables, which give any claim any verdict.

The copy is not report/data, which the user's own run replaces. When a study gains a table, commit
its measurement and store it again:

    git archive HEAD report/data | gzip -9n > tests/stored/default_tables.tar.gz
"""

import copy
import json
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from helpers import ROOT, extract_stored_sample

from offlist.paper.catalog import collect_members, find_claim_modules, find_declared_figures
from offlist.paper.chapter import build_template_context, render_chapter
from offlist.paper.claims import Claim
from offlist.paper.figures import render_figures
from offlist.paper.results import Results
from offlist.paper.summary import summarize_results
from offlist.paper.template import render_template
from offlist.pipeline.config.loading import load_config
from offlist.plumbing.bundle import PACKAGE_DIRECTORY
from offlist.plumbing.errors import FormatFailure
from offlist.plumbing.files import write_atomically, write_json

STUDIES = [path for path in sorted((PACKAGE_DIRECTORY / "studies").iterdir()) if path.is_dir()]
MODULES = [module for study in STUDIES for module in find_claim_modules(study)]
CLAIMS = collect_members(MODULES, Claim)
FIGURES = {name: figure.module for name, figure in find_declared_figures(*STUDIES).items()}
TEMPORARY_DIRECTORY = TemporaryDirectory()
DATA = extract_stored_sample("default_tables", Path(TEMPORARY_DIRECTORY.name)) / "report/data"
TABLES = sorted(DATA.iterdir())
SOURCE = ROOT / "report/source"
PASS, FAIL, INCONCLUSIVE, DIFFERENT_SIZE, UNMEASURED = (
    "reproduced",
    "not_reproduced",
    "inconclusive",
    "different_size",
    "not_measured",
)


@cache
def load_stored_results():
    return Results(TABLES, load_config().get_labels(), load_config().describe_penalties())


def render_named_figures(numbers, names):
    modules = [*{FIGURES[name] for name in names}]
    return render_figures(TABLES, numbers, modules, style_sheet=SOURCE / "figures.mplstyle")


@cache
def render_default_figures():
    builder = ResultsBuilder(Path(TEMPORARY_DIRECTORY.name))
    builder.write_summary()
    return render_named_figures(builder.summary_paths[0], FIGURES)


class ResultsBuilder:
    """An editable copy of the stored results, which renders into `directory`."""

    def __init__(self, directory):
        self.report, self.results = directory / "report", copy.deepcopy(load_stored_results())
        self.summary_paths = self.report / "numbers.json", self.report / "printed.json"

    def set_columns(self, table, query, **columns):
        frame = self.results.frames[table]
        rows = frame.eval(query)
        assert rows.any()
        for column, value in columns.items():
            frame[column] = frame[column].where(~rows, value)

    def set_estimate(self, table, query, value, half_width=0.001):
        self.set_columns(table, query, value=value, low=value - half_width, high=value + half_width)

    def replace_json(self, name, content):
        self.results.files[name] = self.report / name
        write_json(self.report / name, content)

    def remove_component(self, name):
        """Remove an arm, a control, a setting or a study, as if the config never had it."""
        frames = self.results.frames
        for table in [table for table in frames if re.match(f"{name}[._]", table)]:
            del frames[table]
        self.results.settings.pop(name, None)
        self.results.files = {
            key: path for key, path in self.results.files.items() if name not in key
        }
        for table, frame in frames.items():
            names = frame.filter(["arm", "setting"])
            removed_names = [
                name,
                *(f"{name}_{variant}" for variant in self.results.labels["variants"]),
            ]
            frames[table] = frame[~names.isin(removed_names).any(axis=1)]
        for settings in [record["settings"] for record in self.results.provenance.values()]:
            groups = (
                settings.get("arms"),
                settings.get("controls"),
                settings.get("search", {}).get("settings"),
            )
            for entries in (*groups, *self.results.labels.values()):
                (entries or {}).pop(name, None)
        examples = self.results.load_json("examples")
        self.replace_json(
            "examples.json",
            [case for case in examples if name not in (case["arm"], case["setting"])],
        )

    def write_summary(self, corpus_name=None):
        """Write numbers.json, claims.json and printed.json, and return the claims by id."""
        files = summarize_results(self.results, MODULES, corpus_name)
        for name, content in files.items():
            write_atomically(self.report / name, content)
        return {claim["id"]: claim for claim in json.loads(files["claims.json"])}

    def render_markdown(self):
        helpers = {"figure": lambda name: f"(a){{#fig:{name}}}", "rerun": ""}
        return render_template(
            SOURCE / "chapter.md", build_template_context(*self.summary_paths) | helpers
        )

    def write_figures(self, *names):
        """Write the default run's figures, redrawing those in `names` from the edited numbers."""
        figures = self.report.parent / "figures"
        for name, content in (
            render_default_figures() | render_named_figures(self.summary_paths[0], names)
        ).items():
            write_atomically(figures / name, content)
        sources = {"tables": "coverage.csv", "code": "a function"}
        write_json(figures / "figures.json", dict.fromkeys(FIGURES, sources))

    def write_chapter(self, source=SOURCE, **settings):
        figures = [self.report.parent / "figures/figures.json"]
        files = render_chapter(
            *self.summary_paths, figures, **settings, source=source, report=self.report
        )
        for name, content in files.items():
            if not isinstance(content, FormatFailure):
                write_atomically(self.report / name, content)
        return files


def find_dangling_references(markdown):
    referred, defined = (
        re.findall(rf"{prefix}((?:fig|tbl|sec|eq):\w+)", markdown) for prefix in "@#"
    )
    return set(referred) - set(defined)


def build_estimate_edits(table, query, required_component, **values):
    """Return an edit per verdict that sets the estimate to `values[verdict]`.

    The value for an inconclusive verdict is the threshold itself.
    """
    cases = {
        verdict: lambda builder, value=value: builder.set_estimate(table, query, value)
        for verdict, value in values.items()
    }
    return cases | (
        {UNMEASURED: lambda builder: builder.remove_component(required_component)}
        if required_component
        else {}
    )


def build_loss_and_depth_edit(best, worst_in_seed=None):
    """Give `best` the lowest loss, except in `worst_in_seed`. Baseline is always the shallowest."""

    def apply_edit(builder):
        builder.set_columns("training", "step >= 0", validation_loss=6.0)
        builder.set_columns("training", f"arm == '{best}'", validation_loss=5.0)
        if worst_in_seed is not None:
            builder.set_columns(
                "training", f"arm == '{best}' and seed == {worst_in_seed}", validation_loss=7.0
            )
        build_depth_edit(4)(builder)

    return apply_edit


def build_depth_edit(ratio, reversed_query=None):
    def apply_edit(builder):
        builder.set_columns("probes", "arm == 'baseline'", own_gaussian=1.0)
        builder.set_columns("probes", "arm != 'baseline'", own_gaussian=float(ratio))
        if reversed_query:
            builder.set_columns(
                "probes", f"arm == 'regularized' and {reversed_query}", own_gaussian=0.9
            )

    return apply_edit


def build_alarm_edit(alarm_query, control_rank=1.0):
    def apply_edit(builder):
        builder.set_columns(
            "training", "step >= 0", unit_deviation=0.9, effective_rank=30.0, mean_cosine=0.1
        )
        builder.set_columns(
            "training",
            "arm == 'collapsed'",
            unit_deviation=0.0,
            effective_rank=control_rank,
            mean_cosine=1.0,
        )
        if alarm_query:
            builder.set_columns("training", f"arm == 'baseline' and {alarm_query}", mean_cosine=0.9)

    return apply_edit


def build_primer_edits(measure, **values):
    def apply_edit(builder, value):
        builder.set_columns(
            "primer", "measure.str.startswith('relief')", value=1.0, low=1.0, high=1.0
        )
        builder.set_estimate("primer", f"measure == '{measure}'", value, value / 10)

    return {
        verdict: lambda builder, value=value: apply_edit(builder, value)
        for verdict, value in values.items()
    }


def format_baseline_query(setting, condition):
    return f"arm == 'baseline' and setting == '{setting}' and {condition}"


def build_removal_edit(name):
    return {UNMEASURED: lambda builder: builder.remove_component(name)}


def map_verdicts(passes, fails, undecided, other_size=None):
    return {PASS: passes, FAIL: fails, INCONCLUSIVE: undecided} | (
        {DIFFERENT_SIZE: other_size} if other_size else {}
    )


def build_volume_edit(ratio):
    def apply_edit(builder):
        builder.set_columns("training", "arm == 'baseline'", volume=0.01)
        builder.set_columns("training", "arm == 'regularized'", volume=0.01 * ratio)

    return apply_edit


def build_sweep_edit(coverage):
    def apply_edit(builder):
        builder.set_estimate(
            "search", "measure == 'steering' and setting.str.contains('sweep')", 0.5
        )
        builder.set_estimate("coverage", "setting.str.contains('sweep')", coverage)

    return apply_edit


def build_guided_edits(table, query, *values):
    return build_estimate_edits(f"guided_{table}", query, "guided", **map_verdicts(*values))


def build_scan_edits(weight, measure, *values):
    return build_guided_edits("scan", f"weight == '{weight}' and measure == '{measure}'", *values)


def build_rule_edits(rules, measure, *values):
    return build_guided_edits(
        "rules", f"rule.str.match('{rules}') and measure == '{measure}'", *values
    )


def build_topic_edits(method, measure, *values):
    return build_guided_edits("topics", f"method == '{method}' and measure == '{measure}'", *values)


def build_miss_edits(method, measure, *values):
    return build_guided_edits("misses", f"method == '{method}' and measure == '{measure}'", *values)


def build_fluency_lead_edit(log_perplexity_difference):
    def apply_edit(builder):
        builder.set_estimate("guided_topics", "measure == 'on_topic_over_top_8_100'", 0.3)
        builder.set_estimate(
            "guided_topics", "measure == 'log_perplexity_over_top_8_100'", log_perplexity_difference
        )

    return apply_edit


def build_design_miss_edits(arms, *values):
    query = f"arm.str.match('{arms}') and setting == 'world' and k == 8"
    return build_estimate_edits("designs.coverage", query, "designs", **map_verdicts(*values))


def build_design_depth_edit(*ratios):
    def apply_edit(builder):
        builder.set_columns("designs.probes", "arm == 'baseline'", own_gaussian=1.0)
        for seed, ratio in enumerate(ratios):
            builder.set_columns(
                "designs.probes", f"arm != 'baseline' and seed >= {seed}", own_gaussian=ratio
            )

    return apply_edit


def build_search_edits(arm):
    """Return the edits for the six claims that apply to any arm."""

    def build_edits(table, setting, condition, *values):
        query = f"arm == '{arm}' and setting == '{setting}' and {condition}"
        return build_estimate_edits(
            table, query, setting if arm == "baseline" else arm, **map_verdicts(*values)
        )

    wide = f"arm == '{arm}' and k == 128"
    return {
        "default_hits": build_edits("coverage", "default", "k == 8", 0.99, 0.5, 0.95),
        "default_is_policy": build_edits(
            "search", "default", "measure == 'steering'", 0.02, 0.6, 0.1
        ),
        "world_misses": build_edits("coverage", "world", "k == 8", 0.27, 0.8, 0.5, 0.03),
        "steered_misses": build_edits("coverage", "steered", "k == 8", 0.02, 0.8, 0.1, 0.07),
        "wide_list_fails": build_estimate_edits(
            "coverage", wide, arm, **map_verdicts(0.05, 0.9, 0.5)
        ),
        "many_minima": build_edits("near_minima", "steered", "measure == 'mean'", 10, 1.2, 2, 5),
    }


# For each claim, an edit that leads to each verdict that applies to it.
EDITS = build_search_edits("baseline") | {
    f"learned_{name}": edits for name, edits in build_search_edits("ranking").items()
}
EDITS |= {
    "missing_costs_words": build_estimate_edits(
        "search",
        format_baseline_query("hindsight", "measure == 'recovery_gain'"),
        "hindsight",
        **map_verdicts(0.3, -0.1, 0),
    ),
    "learned_energy_knows_words": build_estimate_edits(
        "search",
        "arm == 'ranking' and measure == 'true_word_place'",
        "ranking",
        **map_verdicts(500, 8000, 8196.5 / 5),
    ),
    "no_middle_ground": build_removal_edit("baseline")
    | map_verdicts(*map(build_sweep_edit, (0.5, 0.99, 0.95))),
    "real_default_hits": build_guided_edits("weak", "measure == 'top_8'", 0.99, 0.5, 0.95),
    "real_default_is_policy": build_guided_edits("weak", "measure == 'overruled'", 0.02, 0.6, 0.1),
    "real_steered_misses": build_scan_edits(50, "missed", 0.98, 0.2, 0.9, 0.93),
    "real_wide_list_fails": build_scan_edits(50, "top_128", 0.05, 0.9, 0.5),
    "real_many_minima": build_scan_edits(50, "near_minima", 10, 1.2, 2, 5),
    "misses_along_text": build_miss_edits("top_8.30", "missed", 0.4, 0.05, 0.2),
    "misses_fall_after_pick": build_miss_edits("one_pick.30", "missed_after_pick", 0.02, 0.4, 0.1),
    "one_pick_steers": build_topic_edits("one_pick.30", "on_topic_over_top_8_30", 0.5, 0, 0.2),
    "prompt_moves_the_list": build_topic_edits(
        "prompt_top_8.10", "on_topic_over_top_8_30", 0.5, 0, 0.2
    ),
    "aware_beats_prompt": build_topic_edits(
        "aware_8.30", "on_topic_over_prompt_top_8_10", 0.2, -0.2, 0
    ),
    "list_beats_weight": build_removal_edit("guided")
    | map_verdicts(*map(build_fluency_lead_edit, (-0.3, 0.3, 0))),
    "aware_holds_minimum": build_scan_edits(50, "aware_20", 0.95, 0.5, 0.8),
    "list_suffices_for_sentiment": build_rule_edits("sentiment", "top_20", 0.99, 0.5, 0.9),
    "certified_saves": build_rule_edits("sentiment.sampled", "evaluated_share", 0.1, 0.9, 1 / 3),
    "miss_survives_scale": build_design_miss_edits("ranking_wider", 0.2, 0.8, 0.5),
    "good_energy_misses": build_design_miss_edits("ranking", 0.5, 0.95, 0.8),
    "depth_survives_scale": build_removal_edit("designs")
    | map_verdicts(
        build_design_depth_edit(3.0),
        build_design_depth_edit(0.5),
        build_design_depth_edit(3.0, 0.5),
    ),
    "regularized_shrinks_volume": build_removal_edit("regularized")
    | map_verdicts(*map(build_volume_edit, (0.5, 2, 1))),
    "best_is_shallowest": build_removal_edit("regularized")
    | map_verdicts(
        build_loss_and_depth_edit("baseline"),
        build_loss_and_depth_edit("regularized"),
        build_loss_and_depth_edit("baseline", 1),
    ),
    "best_is_shallowest_of_all": build_removal_edit("contrastive")
    | map_verdicts(
        build_loss_and_depth_edit("baseline"),
        build_loss_and_depth_edit("likelihood"),
        build_loss_and_depth_edit("likelihood", 1),
    ),
    "four_times_cheaper": build_removal_edit("regularized")
    | map_verdicts(
        build_depth_edit(5),
        build_depth_edit(0.5),
        build_depth_edit(5, "seed == 2 and batch == 3"),
        build_depth_edit(7),
    ),
    "no_warning": build_removal_edit("collapsed")
    | map_verdicts(
        build_alarm_edit(None), build_alarm_edit("step == 50"), build_alarm_edit(None, 20.0)
    ),
    "inference_is_argmin": build_primer_edits("regressor_error", **map_verdicts(0.5, 30, 1)),
    "regression_losses_agree": build_primer_edits("gradient_gap", **map_verdicts(1e-12, 0.2, 1e-6)),
    "linear_is_least_squares": build_primer_edits(
        "least_squares_gap", **map_verdicts(1e-12, 0.2, 1e-6)
    ),
    "energy_loss_collapses": build_primer_edits("relief_energy", **map_verdicts(0.01, 0.9, 0.1)),
    "certified_is_exact": build_removal_edit("baseline")
    | build_estimate_edits("repair", "measure == 'certified_errors'", None, **{PASS: 0, FAIL: 3}),
    "aware_list_recovers": build_estimate_edits(
        "repair",
        format_baseline_query("steered", "measure == 'aware_lead'"),
        "steered",
        **map_verdicts(0.7, -0.2, 0),
    ),
}
