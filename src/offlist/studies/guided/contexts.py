"""The contexts at which the study finds the exact minimum."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from offlist.studies.guided.loading import PretrainedModel

CONTEXT_LENGTH_COUNT = 6


def build_contexts(
    decoder: PretrainedModel, prompts: list[str], indices: Sequence[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the token ids [length] and next log-probabilities [vocab_size] of each of `indices`.

    Context i is prompt i, extended by (i % CONTEXT_LENGTH_COUNT) tokens of unguided decoding. All
    `prompts` must have the same number of tokens.
    """
    prompt_ids = torch.tensor(
        decoder.tokenizer([prompts[index] for index in indices])["input_ids"],
        device=decoder.model.device,
    )
    extensions = [index % CONTEXT_LENGTH_COUNT for index in indices]
    output = decoder.model.generate(
        prompt_ids,
        attention_mask=torch.ones_like(prompt_ids),
        max_new_tokens=max(extensions) + 1,
        output_scores=True,
        return_dict_in_generate=True,
    )
    for row, extension in enumerate(extensions):
        context_ids = output.sequences[row, : prompt_ids.shape[1] + extension]
        yield context_ids, output.scores[extension][row].log_softmax(0)
