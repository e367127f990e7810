"""A tiny random GPT-2, and a reward that is a table lookup by (last token, candidate)."""

from functools import cache

import torch
import transformers

VOCAB_SIZE, MAX_NEW_TOKENS = 400, 10
PROMPTS = torch.tensor([[0, 0, 5, 9], [3, 8, 1, 2], [0, 7, 7, 4]])
REWARD_TABLE = torch.rand(VOCAB_SIZE, VOCAB_SIZE, generator=torch.Generator().manual_seed(0))


@cache
def get_tiny_model():
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5}
    config = transformers.GPT2Config(
        vocab_size=VOCAB_SIZE, bos_token_id=0, eos_token_id=None, **sizes
    )
    return transformers.GPT2LMHeadModel(config).eval()


def run_generate(processor, prompts=PROMPTS, **options):
    model = get_tiny_model()
    torch.manual_seed(1)
    options = {
        "max_new_tokens": MAX_NEW_TOKENS,
        "pad_token_id": 0,
        "attention_mask": prompts > 0,
    } | options
    return model.generate(prompts, logits_processor=[processor], **options)


def compute_table_reward(context_ids, candidate_ids):
    return REWARD_TABLE[context_ids[-1], candidate_ids]


def build_reward_processor(weight):
    """Return a processor that adds `weight` times every token's reward to `scores`, in place."""
    return lambda input_ids, scores: scores.add_(weight * REWARD_TABLE[input_ids[:, -1]])
