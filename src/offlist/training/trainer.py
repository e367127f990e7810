"""The loss and the training step of one model."""

from contextlib import nullcontext
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from offlist.data.tokens import TokenizedCorpus
from offlist.model.hyperparameters import TrainingRunConfig
from offlist.model.network import Network
from offlist.model.prediction import Prediction, predict_next_states
from offlist.plumbing.device import use_deterministic_mode
from offlist.plumbing.kernels import has_native_bf16
from offlist.training.optimizer import Optimizer
from offlist.training.sampled_softmax import SampledSoftmax, compute_unigram_probs


class Trainer:
    """A network and its optimizer. All randomness depends only on the seed and the step.

    The arms of a seed therefore share their initial weights and batches, and a checkpoint needs no
    generator state.
    """

    def __init__(
        self, run_config: TrainingRunConfig, corpus: TokenizedCorpus, device: torch.device
    ) -> None:
        self.run_config, self._train_split = run_config, corpus.splits["train"]
        torch.manual_seed(run_config.seed)
        self.network = Network(run_config.model, corpus.vocab_size)
        self.network.policy_bias.data.copy_(
            torch.from_numpy(np.log(compute_unigram_probs(corpus.token_counts)))
        )
        self.network.to(device)
        self._unigram_probs = torch.from_numpy(compute_unigram_probs(corpus.token_counts)).to(
            device
        )
        self.use_bf16 = has_native_bf16(device)
        compute_dtype = torch.bfloat16 if self.use_bf16 else torch.float32
        self.optimizer = Optimizer(self.network, run_config.train, compute_dtype)
        targets_per_batch = run_config.train.batch_size * run_config.model.context
        self.cross_entropy = SampledSoftmax(
            corpus.token_counts, targets_per_batch, run_config.train.negatives
        )
        self._penalty = (
            import_module(f"offlist.penalties.{run_config.penalty}").penalty
            if run_config.penalty
            else None
        )

    def step(self, step: int) -> Tensor:
        """Run one update, and return the loss as a tensor: reading it synchronizes a GPU."""
        rng = np.random.default_rng([self.run_config.seed, step])
        window_length = self.run_config.model.context + 1
        starts = rng.integers(
            len(self._train_split.ids) - window_length + 1, size=self.run_config.train.batch_size
        )
        # Fused attention has a deterministic backward pass only in the mode "error".
        with use_deterministic_mode(self.network.device, "error"):
            loss = self.compute_loss(self._train_split.gather_windows(starts, window_length), rng)
            loss.backward()
            self.optimizer.step(step)
        return loss.detach()

    def compute_loss(self, windows: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return CE + w·[d(T(z, a), z') + d(F(z), z')] + the arm's penalty.

        `windows` is [batch, context + 1] token ids. `rng` samples the negatives and seeds the
        penalty.
        """
        network, train_config = self.network, self.run_config.train
        contexts = torch.from_numpy(windows[:, :-1]).to(network.device, non_blocking=True)
        with torch.autocast(network.device.type, torch.bfloat16, enabled=self.use_bf16):
            batch = predict_next_states(
                network, contexts, train_config.stop_gradient, self._unigram_probs
            )
            states, next_token_ids = batch.states.flatten(0, 1), windows[:, 1:].flatten()
            cross_entropy = self.cross_entropy(network, states, next_token_ids, rng)
        transition_error, forecast_error = batch.compute_errors()
        loss = train_config.cross_entropy_weight * cross_entropy
        loss = loss + train_config.prediction_weight * (transition_error + forecast_error)
        if self._penalty:
            penalty = self._compute_penalty(batch, int(rng.integers(2**62)))
            loss = loss + self.run_config.penalty_weight * penalty
        return loss

    def _compute_penalty(self, batch: Prediction, seed: int) -> Tensor:
        """Call the penalty, with its generator and the default device on the training device."""
        assert self._penalty, "run_config.penalty must be set"
        device = self.network.device
        generator = torch.Generator(device).manual_seed(seed)
        # Setting the default device adds overhead to every torch call, so the CPU skips it.
        default_device = nullcontext() if device.type == "cpu" else device
        # A user's penalty may call an operation that has no deterministic CUDA kernel.
        with default_device, use_deterministic_mode(device, "warn"):
            return self._penalty(batch, generator, **self.run_config.parameters)
