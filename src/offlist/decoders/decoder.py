"""A pretrained model together with the energy that a config names."""

import inspect
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from offlist.decoders import energies
from offlist.decoders.architectures import CAUSAL_LM, check_model_task
from offlist.decoders.config import DecoderConfig
from offlist.decoders.lookahead import CANDIDATES_PER_BLOCK
from offlist.decoders.models import (
    compute_model_digest,
    compute_next_log_probs,
    load_model,
    load_model_config,
    load_tokenizer,
)
from offlist.pipeline.cache.file_dependencies import FileDependencies
from offlist.pipeline.cache.source_code import compute_code_digest
from offlist.plumbing.device import select_device
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.store import Arrays, compute_array_checksum
from offlist.search.tensors import to_float_array


class Decoder:
    """Computes the log-probabilities and energies of the whole vocabulary after a context.

    Attributes:
        tokenizer: The tokenizer of `config.model`.
        dependencies: The files that a custom energy has declared or read.
        max_context_length: The longest context that the models accept, in tokens.
        eos_token_ids: The token ids that end a text.
    """

    def __init__(self, config: DecoderConfig) -> None:
        self._config, self.dependencies = config, FileDependencies(config.depends_on or ())
        self._device = select_device(config.device, config.threads or torch.get_num_threads())
        self._is_custom_energy = ":" in config.energy
        self._energy_function: Callable[..., Any] = energies.compute_contrastive_search_energy
        self._parameters: dict[str, Any] = {"alpha": config.alpha}
        if self._is_custom_energy:
            with self.dependencies.track_reads():
                self._energy_function, self._parameters = (
                    _import_custom_energy(config),
                    config.parameters,
                )
        for key in ("model", "amateur"):
            if name := getattr(config, key):
                check_model_task(load_model_config(name), CAUSAL_LM, f"`{key}` {name}")
        self.tokenizer = load_tokenizer(config.model)
        if (
            config.amateur
            and load_tokenizer(config.amateur).get_vocab() != self.tokenizer.get_vocab()
        ):
            raise OfflistError(
                f"`model` {config.model} and `amateur` {config.amateur} have different "
                "vocabularies, so their probabilities cannot be compared. Use two models with "
                "the same tokenizer."
            )
        model_names = filter(None, [config.model, config.amateur])
        self._models = [load_model(name, self._device) for name in model_names]
        if config.amateur:
            self._energy_function = partial(
                energies.compute_contrastive_decoding_energy, amateur=self._models[1]
            )
            self._parameters = {
                "weight": config.amateur_weight,
                "temperature": config.amateur_temperature,
            }
        # A multimodal model keeps its text sizes in a nested config.
        text_configs = [model.config.get_text_config() for model in self._models]
        self._vocab_size = min(
            len(self.tokenizer), *(text_config.vocab_size for text_config in text_configs)
        )
        # Two positions are reserved, for a BOS token and the candidate.
        self.max_context_length = (
            min(
                getattr(text_config, "max_position_embeddings", np.inf)
                for text_config in text_configs
            )
            - 2
        )
        eos_settings = self._models[0].generation_config.eos_token_id, self.tokenizer.eos_token_id
        self.eos_token_ids = {
            token_id
            for ids in eos_settings
            if ids is not None
            for token_id in np.ravel(ids).tolist()
        }
        # Some models expect a BOS token before any text, and their tokenizers add it.
        bos_ids = [self.tokenizer.bos_token_id]
        self._bos_ids = bos_ids if self.tokenizer("")["input_ids"][:1] == bos_ids else []

    def get_energy_parameters(self, weight: float | None) -> dict[str, Any]:
        """Return the energy's keyword arguments, with the swept one set to `weight` unless None."""
        swept_name = "alpha" if self._config.energy == "contrastive_search" else "weight"
        return self._parameters | ({} if weight is None else {swept_name: weight})

    @torch.no_grad()
    def score_position(
        self, context: Sequence[int], weight: float | None, action_count: int | None = None
    ) -> Arrays:
        """Score every candidate token at one position.

        Args:
            context: The token ids before the position, without a BOS token.
            weight: The value of the swept energy parameter, or None for the config's.
            action_count: Score only this many of the lowest token ids. None scores all.

        Returns:
            `scores` (log-probabilities) and `energy`, each of shape [1, action_count]. A masked
            energy becomes +inf.
        """
        model, input_ids = (
            self._models[0],
            torch.tensor([*self._bos_ids, *context], device=self._device),
        )
        scores = compute_next_log_probs(model, input_ids, action_count or self._vocab_size)
        with self.dependencies.track_reads() if self._is_custom_energy else nullcontext():
            energy = self._energy_function(
                model, input_ids, scores.clone(), **self.get_energy_parameters(weight)
            )
        self.dependencies.check_declared_files()
        if not isinstance(energy, torch.Tensor | np.ndarray) or energy.shape != scores.shape:
            raise OfflistError(
                f"{self._config.energy} must return one energy per action, in an array of shape "
                f"{tuple(scores.shape)}, got {getattr(energy, 'shape', type(energy))}."
            )
        filled_energy = np.where(np.ma.getmask(energy), np.inf, to_float_array(energy))
        return {"scores": to_float_array(scores)[None], "energy": filled_energy[None]}

    def estimate_runtime(
        self, context: Sequence[int], weight: float | None
    ) -> tuple[float, list[Any]]:
        """Time one position, with `context` and `weight` as in `score_position`.

        Returns:
            The estimated seconds per position, and the inputs of the scan's cache key: all that
            a result depends on, except undeclared files.
        """
        sample_size = self._vocab_size
        if self._config.energy == "contrastive_search":
            sample_size = min(sample_size, 8 * CANDIDATES_PER_BLOCK)
        if not self._is_custom_energy:
            # A warm-up call compiles the kernels.
            self.score_position(context, weight, min(sample_size, CANDIDATES_PER_BLOCK))
        start_time = time.perf_counter()
        sample_arrays = self.score_position(context, weight, sample_size)
        seconds = (time.perf_counter() - start_time) * self._vocab_size / sample_size
        model_digests = [compute_model_digest(model) for model in self._models]
        key_inputs = [
            self._config.energy,
            self._vocab_size,
            self._bos_ids,
            model_digests,
            compute_code_digest(Path(__file__)),
        ]
        if self._is_custom_energy:
            module = sys.modules[self._config.energy.partition(":")[0]]
            declared_dependencies = self._config.depends_on, self.dependencies.declared_digest
            # The first position's result may also reveal an input that was not declared.
            key_inputs += [
                inspect.getsource(module),
                declared_dependencies,
                compute_array_checksum(sample_arrays),
            ]
        return seconds, key_inputs


def _import_custom_energy(config: DecoderConfig) -> Callable[..., Any]:
    """Import `config.energy` from the working directory, and check its signature."""
    module_name, function_name = config.energy.split(":")
    sys.path.insert(0, str(Path.cwd()))
    # Python would trust its cached bytecode after an edit of the same size in the same second.
    sys.dont_write_bytecode = True
    try:
        energy_module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module failed
        raise OfflistError(
            f"Config key `energy` is {config.energy}: {error}. "
            "Run from the directory that contains the module."
        ) from error
    function = getattr(energy_module, function_name, None)
    if not callable(function):
        raise OfflistError(
            f"Config key `energy` is {config.energy}: {module_name} has no attribute "
            f"{function_name!r} to call."
        )
    try:
        swept_parameters = {"weight": 0} if config.weights else {}
        inspect.signature(function).bind(
            "model", "context", "log_probs", **config.parameters | swept_parameters
        )
    except TypeError as error:
        raise OfflistError(
            f"The signature of {config.energy} does not match `parameters` and `weights`: {error}."
        ) from error
    return function
