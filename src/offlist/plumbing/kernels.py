"""Detection of bfloat16 support, and dispatch to the fastest float32 matrix multiplication."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Below both thresholds, setting up oneDNN's kernel costs more than it saves.
MIN_ONEDNN_ROWS, MIN_ONEDNN_WEIGHTS = 64, 100_000
# Without AVX-512, MKL is the faster of the two.
PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions, as opposed to emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The second check also respects ONEDNN_MAX_CPU_ISA, which can disable the instructions.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, through oneDNN for large float32 CPU inputs without gradients.

    torch dispatches float32 matmuls to MKL, which does not use AVX-512 on AMD CPUs.
    """
    if (
        PREFER_ONEDNN
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.is_grad_enabled()
        and (
            inputs.numel() >= MIN_ONEDNN_ROWS * inputs.shape[-1]
            or weight.numel() >= MIN_ONEDNN_WEIGHTS
        )
    ):
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


class Linear(nn.Linear):
    """`nn.Linear` with `apply_linear` as its forward pass."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)
