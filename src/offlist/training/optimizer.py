"""Muon for the transformer layers' matrices, and fused AdamW for the other parameters.

The updates equal those of `torch.optim.Muon` and `torch.optim.AdamW`. Those classes add a second
of imports to each job, and torch's Muon processes one matrix at a time and always in bf16, which
is very slow on a CPU without native bf16.
"""

from collections import defaultdict
from functools import reduce

import torch
from torch import Tensor

from offlist.model.hyperparameters import TrainingConfig
from offlist.model.network import Network
from offlist.plumbing.store import Arrays

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
ADAM_BETAS = (0.9, 0.95)


def compute_lr_factor(step: int, train_config: TrainingConfig) -> float:
    """Return the learning rate multiplier for `step`, from 1 to `train_config.steps`.

    The schedule is a linear warmup, a constant phase, and a linear decay over the second half.
    """
    return min(
        1,
        step / max(train_config.warmup_steps, 1),
        2 * (train_config.steps - step + 1) / train_config.steps,
    )


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of [matrices, rows, columns], rows ≤ columns, towards one.

    Each Newton-Schulz step multiplies by a polynomial of the Gram matrix. For wide matrices it is
    cheaper to iterate on the small Gram matrix alone, but that needs more precision than bf16 has.
    """
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS

    def evaluate_polynomial(gram: Tensor) -> Tensor:
        """Return the Newton-Schulz polynomial without its linear term."""
        return torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)

    _, row_count, column_count = matrices.shape
    if matrices.dtype == torch.bfloat16 or column_count < 2 * row_count:
        for _ in range(NEWTON_SCHULZ_STEPS):
            factor = evaluate_polynomial(matrices @ matrices.mT)
            matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
        return matrices
    gram = matrices @ matrices.mT
    factors: list[Tensor] = []
    for _ in range(NEWTON_SCHULZ_STEPS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(evaluate_polynomial(gram))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.matmul, reversed(factors)) @ matrices


class Optimizer:
    """Muon and AdamW with one schedule. `compute_dtype` is that of the orthogonalization."""

    def __init__(
        self, network: Network, train_config: TrainingConfig, compute_dtype: torch.dtype
    ) -> None:
        self._train_config, self._compute_dtype = train_config, compute_dtype
        self._muon_groups: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        self._adamw_parameters: list[Tensor] = []
        for name, parameter in network.named_parameters():
            if name.startswith("encoder.blocks") and parameter.ndim == 2:
                self._muon_groups[tuple(sorted(parameter.shape))].append(parameter)
            else:
                self._adamw_parameters.append(parameter)
        self._momentum_buffers = [
            group[0].new_zeros(len(group), *shape) for shape, group in self._muon_groups.items()
        ]
        # Fused AdamW needs dense gradients. A sparse one is added to a zeroed buffer, whose rows
        # are cleared after the step, which is faster than allocating a dense tensor each time.
        self._dense_buffers = self._allocate_adamw_buffers()
        self._exp_avgs, self._exp_avg_sqs = (
            self._allocate_adamw_buffers(),
            self._allocate_adamw_buffers(),
        )

    def _allocate_adamw_buffers(self) -> list[Tensor]:
        return [torch.zeros_like(parameter) for parameter in self._adamw_parameters]

    @torch.no_grad()
    def step(self, step: int) -> None:
        """Apply the gradients as update number `step`, counted from 1, and clear them."""
        lr_factor = compute_lr_factor(step, self._train_config)
        for group, momentum in zip(self._muon_groups.values(), self._momentum_buffers, strict=True):
            self._apply_muon_update(
                group, momentum, lr_factor * self._train_config.muon_learning_rate
            )
        raw_gradients = [_get_gradient(parameter) for parameter in self._adamw_parameters]
        gradients = [
            dense_buffer.add_(gradient) if gradient.is_sparse else gradient.contiguous()
            for gradient, dense_buffer in zip(raw_gradients, self._dense_buffers, strict=True)
        ]
        torch._fused_adamw_(
            self._adamw_parameters,
            gradients,
            self._exp_avgs,
            self._exp_avg_sqs,
            [],
            [gradients[0].new_full((), step)] * len(gradients),
            lr=lr_factor * self._train_config.learning_rate,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            weight_decay=self._train_config.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for parameter, gradient, dense_buffer in zip(
            self._adamw_parameters, raw_gradients, self._dense_buffers, strict=True
        ):
            parameter.grad = None
            if gradient.is_sparse:
                dense_buffer.index_fill_(0, gradient._indices()[0], 0)

    def _apply_muon_update(
        self, group: list[Tensor], momentum: Tensor, learning_rate: float
    ) -> None:
        gradients = torch.stack([_transpose_if_tall(_get_gradient(matrix)) for matrix in group])
        momentum.lerp_(gradients, 1 - MUON_MOMENTUM)
        direction = gradients.lerp_(momentum, MUON_MOMENTUM)
        direction /= torch.linalg.matrix_norm(direction, keepdim=True).clamp(min=1e-7)
        updates = orthogonalize_matrices(direction.to(self._compute_dtype))
        for matrix, update in zip(group, updates, strict=True):
            row_count, column_count = matrix.shape
            _transpose_if_tall(matrix).sub_(
                update, alpha=learning_rate * max(1, row_count / column_count) ** 0.5
            )
            matrix.grad = None

    def _get_state_tensors(self) -> dict[str, Tensor]:
        tensors = [*self._momentum_buffers, *self._exp_avgs, *self._exp_avg_sqs]
        return {f"optimizer.{index}": tensor for index, tensor in enumerate(tensors)}

    def export_arrays(self) -> Arrays:
        """Return the optimizer state as NumPy arrays."""
        return {name: tensor.cpu().numpy() for name, tensor in self._get_state_tensors().items()}

    def restore_arrays(self, arrays: Arrays) -> None:
        """Load the optimizer state from `arrays`, ignoring any other keys."""
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(torch.from_numpy(arrays[name]))


def _get_gradient(parameter: Tensor) -> Tensor:
    assert parameter.grad is not None, "call backward() before step()"
    return parameter.grad


def _transpose_if_tall(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
