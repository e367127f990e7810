"""A word-level tokenizer with a chat template for the tiny GPT-2, and a per-prompt reward."""

import copy

import tokenizers
import torch
import transformers
from tiny_decoder import REWARD_TABLE, VOCAB_SIZE, get_tiny_model
from tokenizers import pre_tokenizers

TEXT_PROMPTS = ["w5 w9", "w3 w8 w11 w12", "w7 w7 w4", "w20", "w31 w6 w40"]
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ 'w1' if message.role == 'user' else 'w2' }} "
    "{{ message.content }} {% endfor %}{{ 'w2' if add_generation_prompt }}"
)


def build_tokenizer(words=()):
    """Token `index` is "w<index>", except that `words` replace the last ones. It has no pad token.

    As in SentencePiece, a decoded text loses its leading space.
    """
    names = [f"w{index}" for index in range(1, VOCAB_SIZE - len(words))] + list(words)
    vocabulary = {"<end>": 0} | {f"▁{name}": index for index, name in enumerate(names, 1)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "▁w10"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.decoder = tokenizers.decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>", chat_template=CHAT_TEMPLATE
    )


def build_model(**generation_options):
    model = copy.deepcopy(get_tiny_model())
    vars(model.generation_config).update(generation_options)
    return model


class OffsetReward:
    """The table reward of (last token + the prompt's offset + the context's length, candidate).

    It depends on the prompt's index and on the attention mask, as a `ModelReward` does.
    """

    batched, reward_range, device, call_overhead = True, (0, 1), torch.device("cpu"), 3

    def __init__(self, offsets):
        self.offsets = torch.as_tensor(offsets)

    def select_prompts(self, indices):
        return OffsetReward(self.offsets[list(indices)])

    def start_batch(self, prompts):
        assert prompts.attention_mask.shape == prompts.input_ids.shape
        shifts = self.offsets - (prompts.attention_mask == 0).sum(1).cpu()
        return lambda *arguments: OffsetReward(shifts)(*arguments)

    def __call__(self, input_ids, rows, candidate_ids):
        keys = input_ids[rows, -1].cpu() + self.offsets[rows.cpu()] + input_ids.shape[1]
        return REWARD_TABLE[keys % VOCAB_SIZE, candidate_ids.cpu()]
