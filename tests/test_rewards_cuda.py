"""The reward adapters on a GPU, against plain passes on the same GPU."""

from copy import deepcopy

import pytest
import torch
import transformers
from reward_reference import (
    assert_rewards_match_along_batch,
    compute_plain_embedding,
    compute_plain_logits,
    get_tiny_classifier,
)
from tiny_transformers import VOCAB_SIZE, get_tiny_transformer, get_word_tokenizer

import offlist
from offlist.decoders.lookahead import Lookahead

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="Needs a CUDA device.")
# The fused attention kernels need a head size that is a multiple of 8.
SIZE_OPTIONS = {"hidden_size": 64, "initializer_range": 0.1}


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.01), (torch.bfloat16, 0.05)]
)
@pytest.mark.parametrize(
    ("architecture", "tokenizer_name"),
    [("gpt2", "decoder"), ("llama", "bos"), ("llama", "encoder"), ("bert", "encoder")],
)
def test_classifier_matches_plain_passes(architecture, tokenizer_name, dtype, tolerance):
    model = deepcopy(get_tiny_classifier(architecture, **SIZE_OPTIONS)).to("cuda", dtype)
    tokenizer = get_word_tokenizer(tokenizer_name)
    reward = offlist.ClassifierReward(
        model, tokenizer, get_word_tokenizer(), include_prompt=True, label=1
    )
    assert bool(reward._max_shared_length) == (architecture != "bert")
    assert_rewards_match_along_batch(
        reward,
        lambda _, ids: compute_plain_logits(model, tokenizer, ids).softmax(0)[1],
        tolerance=tolerance,
    )


def test_embedding_matches_plain_passes():
    model, tokenizer = deepcopy(get_tiny_transformer("bert")).cuda(), get_word_tokenizer("encoder")
    reward = offlist.EmbeddingReward(
        model, tokenizer, get_word_tokenizer(), "w3 w8", include_prompt=True
    )
    goal_embedding = compute_plain_embedding(model, tokenizer, [3, 8])
    assert_rewards_match_along_batch(
        reward, lambda _, ids: compute_plain_embedding(model, tokenizer, ids) @ goal_embedding
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom"])
def test_lookahead_matches_cpu(architecture):
    model = get_tiny_transformer(architecture, transformers.AutoModelForCausalLM, **SIZE_OPTIONS)
    context, token_ids = torch.arange(5), torch.arange(VOCAB_SIZE)
    (expected,) = Lookahead(model, context).states(token_ids)
    (states,) = Lookahead(deepcopy(model).cuda(), context.cuda()).states(token_ids.cuda())
    torch.testing.assert_close(states.cpu(), expected, atol=1e-4, rtol=1e-4)
