"""The causal transformer that encodes a context as a state."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from offlist.model.hyperparameters import ModelConfig
from offlist.plumbing.kernels import Linear

ROTARY_BASE = 10_000


class TransformerLayer(nn.Module):
    """A pre-norm transformer layer with rotary attention, initialized to the identity."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = Linear(width, 3 * width, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp_in = Linear(width, 4 * width, bias=False)
        self.mlp_out = Linear(4 * width, width, bias=False)
        nn.init.zeros_(self.attention_out.weight)
        nn.init.zeros_(self.mlp_out.weight)

    def forward(self, hidden_states: Tensor, rotary_factors: Tensor, last_only: bool) -> Tensor:
        """Apply self-attention and the MLP, each with a residual connection.

        Args:
            hidden_states: [batch, time, width].
            rotary_factors: [time, 1, head_dim / 2] unit complex numbers.
            last_only: Compute the output of the last time step only.

        Returns:
            [batch, time, width], or [batch, 1, width] with `last_only`.
        """
        projected = self.query_key_value(self.attention_norm(hidden_states))
        query, key, value = projected.unflatten(-1, (3, self.head_count, -1)).unbind(2)
        query, key = (
            _apply_rotary_embedding(query, rotary_factors),
            _apply_rotary_embedding(key, rotary_factors),
        )
        if last_only:
            query, hidden_states = query[:, -1:], hidden_states[:, -1:]
        hidden_states = hidden_states + self.attention_out(
            _compute_causal_attention(query, key, value)
        )
        return hidden_states + self.mlp_out(
            functional.gelu(self.mlp_in(self.mlp_norm(hidden_states)))
        )


def _compute_causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend over [batch, time, heads, head_dim] inputs; the queries are the last time steps.

    The CPU path is explicit, because there the fused kernel's bf16 backward pass is five times
    slower.
    """
    batch_size, query_length, head_count, head_dim = query.shape
    if query.is_cuda:
        # A single query is the last one, so it needs no mask.
        query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
        attended = functional.scaled_dot_product_attention(
            query, key, value, is_causal=query_length > 1
        )
        return attended.transpose(1, 2).flatten(2)
    key_length = key.shape[1]
    causal_mask = query.new_full((query_length, key_length), -torch.inf).triu(
        1 + key_length - query_length
    )
    query, key, value = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (query, key, value))
    attended = torch.baddbmm(causal_mask, query, key.mT, alpha=head_dim**-0.5).softmax(-1) @ value
    return attended.unflatten(0, (batch_size, head_count)).transpose(1, 2).flatten(2)


def _apply_rotary_embedding(head_states: Tensor, rotary_factors: Tensor) -> Tensor:
    upcast_states = head_states.to(torch.promote_types(head_states.dtype, torch.float32))
    pairs = torch.view_as_complex(upcast_states.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotary_factors).flatten(-2).to(head_states.dtype)


class Encoder(nn.Module):
    """A stack of transformer layers, followed by a projection to the state space."""

    angles: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            TransformerLayer(config.width, config.heads) for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(config.width)
        self.to_state = Linear(config.width, config.state)
        pair_count = config.width // config.heads // 2
        frequencies = ROTARY_BASE ** -(torch.arange(pair_count) / pair_count)
        angles = torch.arange(config.context)[:, None, None] * frequencies
        self.register_buffer("angles", angles, persistent=False)

    def forward(self, hidden_states: Tensor, last_only: bool = False) -> Tensor:
        """Map [batch, time, width] to [batch, time, state]; time is 1 with `last_only`."""
        angles = self.angles[: hidden_states.shape[1]]
        rotary_factors = torch.polar(torch.ones_like(angles), angles)
        for block in self.blocks:
            hidden_states = block(
                hidden_states, rotary_factors, last_only and block is self.blocks[-1]
            )
        return self.to_state(self.norm(hidden_states))
