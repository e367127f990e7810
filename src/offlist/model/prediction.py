"""One forward pass of the encoder and the world model over a batch of tokens."""

from dataclasses import dataclass

from torch import Tensor

from offlist.model.network import Network, compute_distance


@dataclass(frozen=True)
class Prediction:
    """The outputs of a forward pass, as passed to a penalty."""

    states: Tensor  # [batch, time, state]: z(t)
    target: Tensor  # [batch, time - 1, state]: z(t + 1)
    transition: Tensor  # same shape as target: T(z(t), a(t + 1))
    forecast: Tensor  # same shape as target: F(z(t))
    # For penalties that evaluate tokens other than the true ones.
    network: Network
    unigram: Tensor | None = None  # [actions]: each token's frequency in the training split

    def compute_errors(self) -> tuple[Tensor, Tensor]:
        """Return the mean squared errors of the transition and of the forecast."""
        return (
            compute_distance(self.transition, self.target).mean(),
            compute_distance(self.forecast, self.target).mean(),
        )


def predict_next_states(
    network: Network, token_ids: Tensor, stop_gradient: bool = False, unigram: Tensor | None = None
) -> Prediction:
    """Encode a batch, and predict each next state with the transition and the forecast.

    Args:
        network: The model to run.
        token_ids: [batch, time].
        stop_gradient: Detach the target states.
        unigram: [actions] token frequencies, passed through to the result.
    """
    embeddings = network.embedding(token_ids)
    states = network.encoder(embeddings).float()
    current_states, next_states = states[:, :-1].contiguous(), states[:, 1:]
    return Prediction(
        states=states,
        target=next_states.detach() if stop_gradient else next_states,
        transition=network.predict_transition(current_states, embeddings[:, 1:]).float(),
        forecast=network.forecast(current_states).float(),
        network=network,
        unigram=unigram,
    )
