"""Views that present a variant as the main design, so that every claim's test applies to it."""

import copy
from contextlib import suppress
from typing import Any

import pandas as pd

from offlist.model.design import CONTROLS
from offlist.paper.results import NotMeasuredError, Results
from offlist.studies.landscape.arms import derive_arm_numbers
from offlist.studies.search.claims import derive_miss_rates

MAIN = "main"
# `MODEL_TABLES` have a column `variant`. In `GROUP_TABLES`, `arm` is `<arm>_<variant>` instead.
MODEL_TABLES = ("training", "probes", "position_shares")
GROUP_TABLES = ("coverage", "search", "near_minima")


def get_measured_variants(results: Results) -> dict[str, dict[str, Any]]:
    """Return the main design and each variant by name, except any repeated on more seeds."""
    main = {"arms": results.arms, "train": {}, "seeds": results.settings["seeds"]}
    variants = results.settings["variants"] | results.settings.get("designs", {})
    default_seeds = results.settings["seeds"][:1]
    seeded_variants = {
        name: variant | {"seeds": variant.get("seeds") or default_seeds}
        for name, variant in variants.items()
        if set(variant["arms"]) & set(results.arms)
    }

    def is_repeated(variant: dict[str, Any]) -> bool:
        compared_keys = ("arms", "train", "model", "parameters")
        return any(
            all(other.get(key) == variant.get(key) for key in compared_keys)
            and set(other["seeds"]) > set(variant["seeds"])
            and (other.get("scan") or other.get("on_request"))
            for other in seeded_variants.values()
        )

    return {MAIN: main} | {
        name: variant for name, variant in seeded_variants.items() if not is_repeated(variant)
    }


def get_table_name(variant: dict[str, Any], table: str) -> str:
    """Return the name of the table that holds the rows of `table` for `variant`."""
    return f"designs.{table}" if variant.get("on_request") else table


def build_variant_view(results: Results, name: str, variant: dict[str, Any]) -> Results:
    """Return results in which the variant `name` replaces the main design but not its controls."""
    arms = [arm for arm in results.arms if arm in variant["arms"]]
    view = copy.copy(results)
    view.numbers, view.frames = {}, {"random_word": results.rows("random_word")}
    view.settings = results.settings | {"arms": dict.fromkeys(arms), "variants": {}}
    for table in MODEL_TABLES:
        variant_rows = results.rows(get_table_name(variant, table), variant=name)
        main_rows = results.rows(table, variant=MAIN)
        parts = (
            variant_rows[variant_rows["arm"].isin(arms)],
            main_rows[main_rows["arm"].isin(CONTROLS)],
        )
        view.frames[table] = pd.concat(parts).assign(variant=MAIN)
    groups = {arm if name == MAIN else f"{arm}_{name}": arm for arm in arms}
    for table in GROUP_TABLES:
        rows = results.rows(get_table_name(variant, table))
        view.frames[table] = rows.assign(arm=rows["arm"].map(groups)).dropna(subset="arm")
    view.add_numbers(view.iterate_estimates())
    for part in (derive_miss_rates, derive_arm_numbers):
        with suppress(NotMeasuredError):
            view.add_numbers(part.build(view))
    return view
