"""The training frequency and policy rank of the token that each search selects."""

from pathlib import Path

import numpy as np

from offlist.data.tokens import TokenizedCorpus
from offlist.intervals import estimate_median, exact
from offlist.model.energy_settings import SearchConfig
from offlist.pipeline.tabulate import Tables, row, tabulate
from offlist.plumbing.store import load_arrays
from offlist.search.statistics import compute_rank
from offlist.studies.search.measure import by_arm, get_selected_tokens


def tabulate_worth(tokens: Path, scans: list[Path], search: SearchConfig) -> Tables:
    """Return choices.csv, by search, and random_word.csv, with reference values for comparison."""
    token_counts = TokenizedCorpus.load(tokens).token_counts
    vocab_size = len(token_counts)
    reference_estimates = {
        "training_count": exact(float(np.median(token_counts)), "count", vocab_size),
        "policy_place": exact((vocab_size + 1) / 2, "count", vocab_size),
        "recovery": exact(1 / vocab_size, "share", vocab_size),
    }
    true_token_ids = load_arrays(scans[0])[0]["true_words"]
    frequency_ranks = np.array(
        [[compute_rank(token_counts, token_id) + 1 for token_id in true_token_ids]]
    )
    # Reference for an energy's ranking: the true token's rank by training frequency alone.
    reference_estimates["frequency_place"] = exact(
        float(np.median(frequency_ranks)), "count", len(true_token_ids)
    )
    choice_rows = []
    for arm, arm_scans in by_arm(scans):
        for setting in search.settings:
            keys = {"arm": arm, "setting": setting}
            for name, token_ids in get_selected_tokens(arm_scans, setting).items():
                list_ranks = (arm_scans["list"] == token_ids[..., None]).argmax(-1)
                policy_ranks = arm_scans[f"{setting}.rank"] if name == "exact" else list_ranks
                measures = {
                    "training_count": token_counts[token_ids],
                    "policy_place": policy_ranks + 1,
                }
                choice_rows += [
                    row(estimate_median(values), **keys, search=name, measure=measure)
                    for measure, values in measures.items()
                ]
    return {
        "choices.csv": choice_rows,
        "random_word.csv": [
            row(estimate, measure=name) for name, estimate in reference_estimates.items()
        ],
    }


if __name__ == "__main__":
    tabulate(tabulate_worth)
