"""The cost of each search, in multiply-adds per position.

Encoding the context costs the same for every search, and is excluded. So are additions,
activations and comparisons, of which the exhaustive scan has the most.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from offlist.model.energy_settings import EnergyWeights
from offlist.model.hyperparameters import ModelConfig
from offlist.search.aware import OVERSAMPLING, POWER_ITERATIONS
from offlist.studies.repair import RepairConfig

# Dot products per action: its squared norm, and one for each of the three targets.
DOT_PRODUCTS_PER_ACTION = 4
Count = TypeVar("Count", float, np.ndarray)


@dataclass(frozen=True)
class CostModel:
    """Multiply-add counts for one architecture, vocabulary and repair config."""

    model_config: ModelConfig
    vocab_size: int
    repair_config: RepairConfig

    def compute_evaluation_cost(self, evaluation_count: Count) -> Count:
        """Return the cost of the transition's output layer and the distances."""
        return (
            evaluation_count
            * (self.model_config.hidden + DOT_PRODUCTS_PER_ACTION)
            * self.model_config.state
        )

    def compute_rerank_cost(self, evaluation_count: Count) -> Count:
        """Return the cost of the policy's output layer plus `evaluation_count` evaluations.

        This applies to both reranking and certified search.
        """
        return self.vocab_size * self.model_config.state + self.compute_evaluation_cost(
            evaluation_count
        )

    def compute_exhaustive_cost(self, weights: EnergyWeights) -> float:
        """Return the cost of evaluating every action, with the policy if `weights` uses it."""
        return (self.compute_rerank_cost if weights.policy else self.compute_evaluation_cost)(
            self.vocab_size
        )

    def _compute_approximate_search_cost(
        self, per_action: int, list_size: int, weights: EnergyWeights
    ) -> float:
        """Return the cost of approximating all actions and evaluating the probes and the list."""
        evaluation_count = min(self.repair_config.probes, self.vocab_size) + min(
            list_size, self.vocab_size
        )
        exact_cost = (self.compute_rerank_cost if weights.policy else self.compute_evaluation_cost)(
            evaluation_count
        )
        return self.vocab_size * per_action + exact_cost

    def compute_aware_list_cost(self, list_size: int, weights: EnergyWeights) -> float:
        """Return the cost of one `AwareList` search with `list_size` candidates."""
        return (
            self.repair_config.probes * self.repair_config.rank
            + self._compute_approximate_search_cost(self.repair_config.rank, list_size, weights)
        )

    def compute_mean_state_table_cost(self, list_size: int, weights: EnergyWeights) -> float:
        """Return the cost of one `MeanStateTable` search with `list_size` candidates."""
        return self._compute_approximate_search_cost(
            DOT_PRODUCTS_PER_ACTION * self.model_config.state, list_size, weights
        )

    def compute_aware_setup_cost(self) -> float:
        """Return the cost, once per model and energy, of scanning training states and the SVD."""
        model, repair = self.model_config, self.repair_config
        per_token = model.layers * (12 * model.width + 2 * model.context) * model.width
        # Each state is encoded as a context, a goal and a next state.
        per_state = 3 * model.context * per_token + self.compute_rerank_cost(self.vocab_size)
        example_count, sketch_size = repair.states * repair.goals, repair.rank + OVERSAMPLING
        per_example = self.vocab_size * (
            (DOT_PRODUCTS_PER_ACTION - 1) * model.state
            + (2 * POWER_ITERATIONS + 1) * sketch_size
            + repair.rank
        )
        svd_cost = (2 * POWER_ITERATIONS + 4) * sketch_size**2 * self.vocab_size
        least_squares_cost = example_count * repair.probes * (4 * repair.probes + repair.rank)
        return (
            repair.states * per_state + example_count * per_example + svd_cost + least_squares_cost
        )
