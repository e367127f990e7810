"""Interactive queries of a trained model with a user's context and goal."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from offlist.data.tokens import TokenizedCorpus
from offlist.data.vocabulary import Vocabulary
from offlist.model.design import LIST_SIZE
from offlist.model.energy import open_model
from offlist.model.energy_settings import EnergyWeights, compute_weighted_energy
from offlist.model.search_interface import compute_all_terms
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import read_json
from offlist.search.statistics import compute_relative_threshold, find_minimum, select_top_k


@dataclass(frozen=True)
class Answer:
    """The result of `Explorer.ask`.

    Each table has the columns `word` (the token's text), `place` (its policy rank, from 1) and
    `energy`.
    """

    listed: pd.DataFrame
    minimum: pd.DataFrame
    near_minima: pd.DataFrame
    energies: np.ndarray  # of every token, in order of policy rank

    def plot(self) -> Any:
        """Plot energy against policy rank, mark the list and the minimum, and return the axes."""
        from matplotlib import pyplot

        _, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
        ranks = np.arange(1, len(self.energies) + 1)
        axes.plot(ranks, self.energies, ".", color="silver", ms=2, label="every word")
        for label, table, color in [
            ("the list", self.listed, "#0072B2"),
            ("the minimum", self.minimum, "#D55E00"),
        ]:
            axes.plot(table["place"], table["energy"], "o", color=color, label=label)
            token_text, rank, energy = table.loc[table["energy"].idxmin()]
            axes.annotate(
                repr(token_text),
                (rank, energy),
                (0, -13),
                textcoords="offset points",
                ha="center",
                color=color,
                parse_math=False,
            )
        axes.set(
            xscale="log",
            xlabel="place by likelihood",
            ylabel="energy (lower is better)",
            ymargin=0.12,
        )
        axes.legend(loc="upper left")
        return axes


class Explorer:
    """A trained model on the CPU, with its tokenizer."""

    def __init__(
        self, out: str | Path = ".", arm: str | None = None, seed: int | None = None
    ) -> None:
        """Load a model from the output directory `out`: by default the first arm and seed."""
        # Prefer the published run's models, and then those that were trained last.
        index_paths = sorted(Path(out).glob("results/*/*/models.json"), key=os.path.getmtime)
        model_paths = [
            Path(out, entry["file"])
            for index_path in [*Path(out).glob("report/data/models.json"), *reversed(index_paths)]
            for entry in read_json(index_path)
            if entry["variant"] == "main"
            and arm in (None, entry["arm"])
            and seed in (None, entry["seed"])
            and Path(out, entry["file"]).exists()
        ]
        if not model_paths:
            raise OfflistError(
                f"{out} has no trained model with arm={arm!r} and seed={seed!r}. "
                "Run `snakemake train` first."
            )
        self._model, header = open_model(model_paths[0], torch.device("cpu"))
        self._vocabulary = Vocabulary(
            TokenizedCorpus.load(Path(out, header["tokens"])).tokenizer_json
        )

    def ask(
        self,
        context: str,
        goal: str,
        policy: float = 0,
        world: float = 1,
        objective: float = 1,
        tolerance: float = 0.05,
    ) -> Answer:
        """Evaluate every token as the continuation of `context`.

        The default weights are those of the `steered` setting.

        Args:
            context: The preceding text, truncated on the left to the model's context length.
            goal: The text whose state is the target of the objective term.
            policy: The weight of −log π.
            world: The weight of the distance from the transition to the forecast.
            objective: The weight of the distance from the transition to the goal's state.
            tolerance: The relative energy difference within which a token is a near-minimum.
        """
        weights = EnergyWeights(policy=policy, world=world, objective=objective)
        if weights == EnergyWeights():
            raise OfflistError(
                "One of `policy`, `world` and `objective` must be above 0, got all 0."
            )
        context_ids, goal_ids = (
            self._encode_text("context", context),
            self._encode_text("goal", goal),
        )
        # The next state is unknown here, and the hindsight term that uses it has zero weight.
        terms = compute_all_terms(self._model.at(context_ids, goal_ids, next_contexts=context_ids))
        log_probs, energy = -terms["policy"], compute_weighted_energy(terms, weights)
        ranked_ids = select_top_k(log_probs, log_probs.shape[1])[0]
        ranks = ranked_ids.argsort() + 1

        def build_table(actions: np.ndarray) -> pd.DataFrame:
            token_texts = [self._vocabulary.decode_tokens(action) for action in actions.tolist()]
            columns = {"word": token_texts, "place": ranks[actions], "energy": energy[0, actions]}
            return pd.DataFrame(columns)

        threshold = compute_relative_threshold(energy.min(1).astype(np.float64), tolerance)
        near_minimum_ids = ranked_ids[energy[0, ranked_ids] <= threshold]
        near_minimum_ids = near_minimum_ids[energy[0, near_minimum_ids].argsort(kind="stable")]
        return Answer(
            build_table(ranked_ids[:LIST_SIZE]),
            build_table(find_minimum(log_probs, energy)),
            build_table(near_minimum_ids),
            energy[0, ranked_ids],
        )

    def _encode_text(self, parameter_name: str, text: str) -> np.ndarray:
        token_ids = self._vocabulary.encode(text)[-self._model.context :]
        if not token_ids:
            raise OfflistError(f"`{parameter_name}` must contain at least one token, got {text!r}.")
        return np.array([token_ids])
