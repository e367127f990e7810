"""The negative log-likelihood of the true next state among the batch's next states."""

from torch import Generator, Tensor

from offlist.model.prediction import Prediction

TEMPERATURE = 0.1


def penalty(batch: Prediction, generator: Generator) -> Tensor:
    """a softmax loss that picks the true next state among the batch’s next states"""
    transitions, targets = batch.transition.transpose(0, 1), batch.target.transpose(0, 1)
    # [time, row, candidate row]. The transition's squared norm is the same for all candidates.
    energy = targets.square().sum(-1)[:, None] - 2 * transitions @ targets.mT
    log_probs = (-energy / (targets.shape[-1] * TEMPERATURE)).log_softmax(-1)
    return -log_probs.diagonal(dim1=1, dim2=2).mean()
