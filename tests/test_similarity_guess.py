"""`compute_similarity_guess` against its definition."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf

import offlist
from offlist.plumbing.errors import OfflistError
from offlist.rewards import similarity

GOALS = ["rockets and stars", "a meal", "rockets and stars"]


@pytest.fixture(scope="module")
def decoder():
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator([similarity.REFERENCE_TEXT, *GOALS], 300, 1, show_progress=False)
    torch.manual_seed(0)
    # The model has unused ids, and accepts only a part of the reference text.
    config = hf.GPT2Config(vocab_size=305, n_positions=40, n_embd=8, n_layer=1, n_head=2)
    model = hf.GPT2LMHeadModel(config).eval().requires_grad_(False)
    model.get_input_embeddings().weight.normal_(mean=1)
    return model, hf.PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer)


def test_guess_is_largest_cosine_times_surprisal(decoder, monkeypatch):
    model, tokenizer = decoder
    monkeypatch.setattr(similarity, "TOKENS_PER_BLOCK", 64)
    reference_ids = torch.tensor([tokenizer.encode(similarity.REFERENCE_TEXT)[:40]])
    surprisals = -model(reference_ids).logits[0].softmax(1).mean(0).log()
    embeddings = model.get_input_embeddings().weight
    centered = embeddings - embeddings.mean(0)
    expected = [
        np.max(
            [
                torch.cosine_similarity(centered, centered[token_id, None]) * surprisals[token_id]
                for token_id in tokenizer.encode(f" {goal}")
            ],
            0,
        )
        for goal in GOALS
    ]
    guess = offlist.compute_similarity_guess(model, tokenizer, GOALS)
    np.testing.assert_allclose(guess, expected, atol=1e-4)
    single_guess = offlist.compute_similarity_guess(model, tokenizer, GOALS[1])
    np.testing.assert_allclose(single_guess, expected[1], atol=1e-4)


@pytest.mark.parametrize("goal", ["", " ", [], ["a", None], 3])
def test_guess_rejects_blank_goal(decoder, goal):
    with pytest.raises(OfflistError, match="`goal`"):
        offlist.compute_similarity_guess(*decoder, goal)


def test_guess_rejects_model_without_language_head(decoder):
    model, tokenizer = decoder
    with pytest.raises(OfflistError, match="causal language model"):
        offlist.compute_similarity_guess(model.base_model, tokenizer, "a meal")
