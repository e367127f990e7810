"""Loading Hugging Face models without remote code or pickled weights."""

import hashlib
import math
import os
from itertools import chain
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging

from offlist.plumbing.errors import OfflistError
from offlist.plumbing.kernels import Linear


def _call_from_pretrained(auto_class: Any, name: str, **options: Any) -> Any:
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    # Otherwise transformers has a hosted service convert pickled weights, and loads the result.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        raise OfflistError(
            f"Cannot load {name} (pickled weights and custom code are never loaded): "
            f"{type(error).__name__}: {' '.join(str(error).split())}"
        ) from error


def load_model_config(name: str) -> Any:
    """Load the config of `name`, a Hub model id or a local directory."""
    return _call_from_pretrained(AutoConfig, name)


def load_tokenizer(name: str) -> Any:
    """Load the tokenizer of `name`, a Hub model id or a local directory."""
    return _call_from_pretrained(AutoTokenizer, name)


def load_model(name: str, device: torch.device, auto_class: Any = AutoModelForCausalLM) -> Any:
    """Load `name` with `auto_class` onto `device`: float32, frozen and in eval mode.

    Raises OfflistError if the checkpoint lacks any of the model's weights.
    """
    options = {"use_safetensors": True, "dtype": torch.float32, "output_loading_info": True}
    model, loading_info = _call_from_pretrained(auto_class, name, **options)
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise OfflistError(
            f"{name} lacks {', '.join(missing_keys[:3])}, which would be randomly initialized. "
            "Use a checkpoint that includes its output head."
        )
    if device.type == "cpu":
        return install_fast_layers(model)
    # The replacement layers are slower on a GPU, and moving them would duplicate tied embeddings.
    return model.eval().requires_grad_(False).to(device)


class TanhGelu(nn.Module):
    """GPT-2's GELU, computed with a sigmoid: on a CPU, under half the time of torch's kernel."""

    def forward(self, x: Tensor) -> Tensor:
        slope = 2 * math.sqrt(2 / math.pi)
        inner = torch.addcmul(x.new_full((), slope), x, x, value=0.044715 * slope).mul_(x)
        return inner.sigmoid_() * x


def install_fast_layers(model: Any) -> Any:
    """Swap in `kernels.Linear` and `TanhGelu` in place, and return the equivalent frozen model."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) in (nn.Linear, Conv1D):
                weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                fast_layer = Linear(weight.shape[1], weight.shape[0], device="meta")
                fast_layer.weight, fast_layer.bias = nn.Parameter(weight.contiguous()), layer.bias
                setattr(parent, name, fast_layer)
            elif type(layer) is NewGELUActivation:
                setattr(parent, name, TanhGelu())
    return model.eval().requires_grad_(False)


def compute_next_log_probs(model: Any, context_ids: Tensor, vocab_size: int) -> Tensor:
    """Return next-token log-probabilities [vocab_size] after `context_ids` [length].

    Some models pad their logits beyond the tokenizer's `vocab_size`; the padding is dropped.
    """
    logits = model(context_ids[None], use_cache=False, logits_to_keep=1).logits
    return logits[0, -1, :vocab_size].log_softmax(-1)


def compute_model_digest(model: Any) -> str:
    """Return the SHA-256 hex digest of the model's config, parameters and buffers."""
    digest = hashlib.sha256(model.config.to_json_string().encode())
    for tensor in chain(model.parameters(), model.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
