"""An InfoNCE loss that raises the world energy of wrong tokens, which no other loss does."""

import torch
from torch import Generator, Tensor

from offlist.model.network import compute_distance
from offlist.model.prediction import Prediction
from offlist.plumbing.kernels import has_native_bf16

# Negatives are evaluated at every fourth position only, to save time.
POSITION_STRIDE = 4


def penalty(
    batch: Prediction,
    generator: Generator,
    temperature: float = 0.1,
    negatives: int = 32,
    power: float = 1,
) -> Tensor:
    """a softmax loss that ranks the true token’s world energy below that of {negatives} wrong
    tokens, drawn by frequency

    The frequencies are raised to `power`. The logits have no sampling correction, so the energy
    learns how much more probable a token is in this context than overall.
    """
    network, unigram = batch.network, batch.unigram
    assert unigram is not None, "batch.unigram must be set"
    negative_ids = torch.multinomial(
        unigram**power, int(negatives), replacement=True, generator=generator
    )
    sequence_length = batch.forecast.shape[1]
    offset = torch.randint(
        min(POSITION_STRIDE, sequence_length), (), generator=generator, device=generator.device
    )
    time_slice = slice(int(offset), sequence_length, POSITION_STRIDE)
    # Use the same precision as the true token's transition.
    with torch.autocast(network.device.type, torch.bfloat16, has_native_bf16(network.device)):
        negative_transitions = network.predict_transition(
            batch.states[:, time_slice, None], network.embedding(negative_ids.to(network.device))
        )
    candidates = torch.cat([batch.transition[:, time_slice, None], negative_transitions], dim=2)
    energy = compute_distance(candidates, batch.forecast[:, time_slice, None])
    return -(-energy / temperature).log_softmax(-1)[..., 0].mean()
