"""Each study's tables, measured on two seeds, against brute-force reference values."""

import numpy as np
import pytest
import torch
from helpers import TINY_CONFIG, compute_reference_comparison

import offlist
from offlist.data.positions import sample_positions
from offlist.model.energy import open_model
from offlist.model.scan import scan_positions
from offlist.model.search_interface import compute_all_terms
from offlist.pipeline.config.loading import load_config
from offlist.pipeline.job import JobInvocation
from offlist.pipeline.tabulate import serialize_with_provenance
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.store import load_arrays, save_arrays
from offlist.studies.landscape.measure import tabulate_landscape
from offlist.studies.near_minima import NearMinimaConfig
from offlist.studies.near_minima.measure import tabulate_near_minima
from offlist.studies.repair import select_aware_list_settings, select_certified_settings
from offlist.studies.repair.measure import tabulate_repair
from offlist.studies.repair.run_searches import repair_model
from offlist.studies.search.measure import tabulate_search
from offlist.studies.search.token_frequency import tabulate_worth
from offlist.training.loop import train_model

CONFIG = load_config(
    TINY_CONFIG | {"seeds": [0, 1], "arms": ["baseline"], "controls": [], "variants": []}
)
CPU = torch.device("cpu")


class TwoSeedRun:
    def __init__(self, directory, tokens, tokens_file):
        self.models, self.scans, self.trials = (
            [directory / stage / f"{name}.safetensors" for name in CONFIG.build_run_configs()]
            for stage in "abc"
        )
        self.positions = positions = sample_positions(tokens.splits["test"], 20, 8)
        self.terms, self.networks = [], []
        for model_path, scan_path, trial_path in zip(
            self.models, self.scans, self.trials, strict=True
        ):
            train_model(CONFIG.build_run_configs()[model_path.stem], tokens_file, CPU, model_path)
            energy_model, _ = open_model(model_path, CPU)
            save_arrays(
                scan_path,
                scan_positions(energy_model, positions, CONFIG.search, tokens.token_counts),
            )
            is_first_seed = model_path == self.models[0]
            search_settings = (
                select_aware_list_settings(CONFIG.search, "baseline"),
                select_certified_settings(CONFIG.search, "baseline", is_first_seed),
            )
            repair_model(
                tokens_file,
                model_path,
                trial_path,
                20,
                CONFIG.repair,
                *search_settings,
                device="cpu",
            )
            self.terms.append(
                compute_all_terms(
                    energy_model.at(
                        positions.passages[:, :-1], positions.goals, positions.passages[:, 1:]
                    )
                )
            )
            self.networks.append(energy_model.network)

    def compute_energies(self, setting):
        weights = CONFIG.search.settings[setting]
        return np.array(
            [sum(weight * terms[name] for name, weight in weights) for terms in self.terms]
        )

    def compute_reference(self, setting, field, tolerance=0.05):
        """Return `field` of the reference comparison, as [seeds, positions]."""
        return np.array(
            [
                [
                    compute_reference_comparison(-neg_log_probs, position_energy, [8], tolerance)[
                        field
                    ]
                    for neg_log_probs, position_energy in zip(terms["policy"], energy, strict=True)
                ]
                for terms, energy in zip(self.terms, self.compute_energies(setting), strict=True)
            ]
        )


@pytest.fixture(scope="module")
def run(tokens, tokens_file, tmp_path_factory):
    return TwoSeedRun(tmp_path_factory.mktemp("tables"), tokens, tokens_file)


def get_approx_cell(rows, field="value", **keys):
    (matching_row,) = (row for row in rows if keys.items() <= row.items())
    return pytest.approx(matching_row[field], rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("setting", ["default", "steered", "hindsight"])
def test_coverage_and_recovery_average_both_seeds(run, setting):
    tables, ranks = (
        tabulate_search(run.scans, CONFIG.search),
        run.compute_reference(setting, "rank"),
    )
    assert setting == "default" or (ranks[0] < 128).mean() != (ranks[1] < 128).mean()
    for k in (1, 8, 16, 128):
        assert get_approx_cell(tables["coverage.csv"], setting=setting, k=k) == (ranks < k).mean()
    is_exact_recovered = run.compute_reference(setting, "minimum") == run.positions.next_token_ids
    is_rerank_recovered = (
        run.compute_reference(setting, "picks")[..., 0] == run.positions.next_token_ids
    )
    expected = {
        "steering": (ranks > 0).mean(),
        "minimum_place": np.median(ranks) + 1,
        "recovery_exact": is_exact_recovered.mean(),
        "recovery_gain": is_exact_recovered.mean() - is_rerank_recovered.mean(),
    }
    for measure, value in expected.items():
        assert get_approx_cell(tables["search.csv"], setting=setting, measure=measure) == value


def test_coverage_intervals_match_audit(run):
    pairs = [(-run.terms[0]["policy"], run.compute_energies("steered")[0])]
    audit_coverage = offlist.audit_batches(pairs, [128], documents=run.positions.documents).coverage
    rows = tabulate_search(run.scans[:1], CONFIG.search)["coverage.csv"]
    for bound in ("low", "high"):
        assert get_approx_cell(rows, bound, setting="steered", k=128) == audit_coverage[bound][0]


def test_token_frequency_tables_match_reference(run, tokens, tokens_file):
    rows, reference_rows = tabulate_worth(tokens_file, run.scans, CONFIG.search).values()
    order = np.argsort(-tokens.token_counts, kind="stable").tolist()
    frequency_rank = np.median(
        [order.index(token_id) + 1 for token_id in run.positions.next_token_ids]
    )
    assert get_approx_cell(reference_rows, measure="frequency_place") == frequency_rank
    counts = tokens.token_counts[run.compute_reference("world", "picks")]
    assert get_approx_cell(
        rows, setting="world", search="rerank", measure="training_count"
    ) == np.median(counts)
    policy_rank = np.median(run.compute_reference("world", "rank")) + 1
    assert (
        get_approx_cell(rows, setting="world", search="exact", measure="policy_place")
        == policy_rank
    )


@pytest.mark.parametrize("tolerance", [0.05, 3])
def test_near_minima_and_seed_agreement_match_reference(run, tokens_file, tolerance):
    tables = tabulate_near_minima(
        tokens_file,
        run.models,
        run.scans,
        CONFIG.search,
        NearMinimaConfig(tolerance=tolerance),
        device="cpu",
    )
    counts = run.compute_reference("steered", "near_minima", tolerance)
    keys = {"setting": "steered", "definition": "relative"}
    assert get_approx_cell(tables["near_minima.csv"], **keys, measure="mean") == counts.mean()
    assert get_approx_cell(tables["near_minima.csv"], **keys, measure="most") == counts.max()
    for setting in ("default", "steered"):
        energy, minima = run.compute_energies(setting), run.compute_reference(setting, "minimum")
        other_seed_energies = np.take_along_axis(energy, minima[::-1, :, None], axis=2)[..., 0]
        near_minimum_rate = (other_seed_energies <= (1 + tolerance) * energy.min(2)).mean()
        rows = tables["agreement.csv"]
        assert get_approx_cell(rows, setting=setting, measure="same_minimum") == np.mean(
            minima[0] == minima[1]
        )
        assert (
            get_approx_cell(rows, setting=setting, measure="among_near_minima") == near_minimum_rate
        )


def test_landscape_probes_match_reference(run, tokens, tokens_file):
    rows = tabulate_landscape(tokens_file, run.models, CONFIG.landscape, device="cpu")["probes.csv"]
    assert len(rows) == 2 * 2
    windows = torch.from_numpy(tokens.splits["test"].sample_disjoint_batches(2, 4, 9)[1, :, :-1])
    network = run.networks[1]
    states = network.encode_states(windows)
    predicted_states, target_states = (
        network.predict_transition(states[:, :-1], network.embedding(windows[:, 1:])),
        states[:, 1:],
    )
    flat_states = target_states.flatten(0, 1)
    noise = torch.randn(target_states.shape, generator=torch.Generator().manual_seed(1 * 2 + 1))
    expected = {
        "data": (predicted_states - target_states).square().mean(),
        "variance": flat_states.var(0).mean(),
        "own_gaussian": (predicted_states - flat_states.mean(0) - flat_states.std(0) * noise)
        .square()
        .mean(),
        "other_states": (predicted_states - target_states[[3, 0, 1, 2]].flip(1)).square().mean(),
    }
    for column, value in expected.items():
        assert get_approx_cell(rows, column, seed=1, batch=1) == value.item()


def test_repair_coverage_and_cost_match_reference(run, tokens, tokens_file):
    tables = tabulate_repair(
        tokens_file, run.scans, run.trials, CONFIG.model, CONFIG.search, CONFIG.repair
    )
    searches, minima = tables["searches.csv"], run.compute_reference("steered", "minimum")
    candidate_ids = np.array([load_arrays(path)[0]["steered.aware_list"] for path in run.trials])
    coverage = (candidate_ids[..., :8] == minima[..., None]).any(-1).mean()
    assert (
        get_approx_cell(searches, setting="steered", search="aware_8", measure="coverage")
        == coverage
        > 0.5
    )
    ranks = run.compute_reference("steered", "rank")
    assert (
        get_approx_cell(searches, setting="steered", search="rerank_64", measure="coverage")
        == (ranks < 64).mean()
    )
    assert (
        get_approx_cell(tables["repair.csv"], setting="steered", measure="aware_lead")
        == coverage - 1
    )
    policy_cost, evaluation_cost = tokens.vocab_size * 8, (16 + 4) * 8
    cost = (policy_cost + 8 * evaluation_cost) / (tokens.vocab_size * evaluation_cost)
    assert get_approx_cell(searches, setting="steered", search="rerank_8", measure="cost") == cost
    assert get_approx_cell(tables["repair.csv"], setting="default", measure="certified_errors") == 0
    assert get_approx_cell(searches, setting="default", search="certified", measure="coverage") == 1
    # The highest goal weight is searched on the first seed only.
    for setting, search_count in {"sweep_0": 40, "sweep_1": 20}.items():
        errors = {"setting": setting, "measure": "certified_errors"}
        assert [
            get_approx_cell(tables["repair.csv"], column, **errors) for column in ("value", "n")
        ] == [0, search_count]


def test_serialization_rejects_nan():
    with pytest.raises(OfflistError, match=r"a\.csv.*'arm': 'mine'"):
        serialize_with_provenance(
            JobInvocation("tabulate_a", [], {}, []), {"a.csv": [{"arm": "mine", "x": np.nan}]}
        )
