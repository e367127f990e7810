"""The shared prefix cache and `Lookahead`, against a plain pass over each sequence alone."""

import random
from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch
import transformers
from tiny_transformers import MAX_LENGTH, VOCAB_SIZE, get_tiny_transformer

from offlist.decoders import lookahead
from offlist.rewards import packed_attention, prefix_cache
from offlist.rewards.prefix_cache import PrefixCache, find_max_shared_length


@torch.no_grad()
def assert_plain_states(states, model, sequences):
    expected = [
        model.base_model(torch.tensor([sequence]), use_cache=False).last_hidden_state[0, -1]
        for sequence in sequences
    ]
    torch.testing.assert_close(states, torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize(("max_padded_tokens", "max_suffix_slots"), [(2048, 256), (5, 3)])
def test_states_match_plain_passes_after_any_calls(
    architecture, max_padded_tokens, max_suffix_slots, monkeypatch
):
    """Rows come in any order, skip calls, grow by several tokens, and lose their start or end."""
    monkeypatch.setattr(prefix_cache, "MAX_PADDED_TOKENS", max_padded_tokens)
    monkeypatch.setattr(prefix_cache, "MAX_SUFFIX_SLOTS", max_suffix_slots)
    model, rng = get_tiny_transformer(architecture), random.Random(0)
    cache, contexts = PrefixCache(model, row_count=5), [()] * 5
    for _ in range(40):
        rows = rng.choices(rng.sample(range(5), rng.randint(1, 4)), k=rng.randint(1, 7))
        # Few distinct tokens, so that suffixes often agree in part.
        sequences = [
            contexts[row][: rng.choice([None, None, None, -1, -2])]
            + tuple(rng.choices(range(4), k=rng.choice([1, 1, 2, 3])))
            for row in rows
        ]
        assert_plain_states(cache.compute_states(rows, sequences), model, sequences)
        for row, sequence in zip(rows, sequences, strict=True):
            if rng.random() < 0.4:
                contexts[row] = (sequence + (5,) * rng.choice([0, 0, 2]))[-12:]


def test_each_token_is_computed_once_and_each_prefix_stored_once():
    model, token_counts = get_tiny_transformer("gpt2"), []
    cache, contexts = PrefixCache(model, row_count=2), [tuple(range(9)), (7, 7)]
    with model.wte.register_forward_pre_hook(lambda _, args: token_counts.append(args[0].numel())):
        for selected_id in (1, 3, 2):
            for token_ids in ([1], [2, 3]):
                rows = [row for row in (0, 1) for _ in token_ids]
                cache.compute_states(rows, [(*ids, i) for ids in contexts for i in token_ids])
            contexts = [(*context, selected_id) for context in contexts]
    assert token_counts == [9 + 2 + 2, 4, 2, 4, 2, 4]
    assert {tensor.shape[2] for tensor in cache.store.tensors} == {2 * 16}


def test_model_is_usable_during_a_shared_pass():
    model = deepcopy(get_tiny_transformer("llama"))
    config, token_ids = deepcopy(model.config), torch.tensor([[4, 8, 15]])
    expected, states = model(token_ids).last_hidden_state, []

    def run_model_once(module, args):
        hook.remove()
        states.append(model(token_ids).last_hidden_state)

    hook = model.layers[1].mlp.up_proj.register_forward_pre_hook(run_model_once)
    PrefixCache(model, row_count=1).compute_states([0, 0], [(1, 2), (1, 3)])
    assert torch.equal(states[0], expected)
    assert model.config == config and model.config._attn_implementation == "sdpa"


def test_interrupted_call_leaves_no_stale_slots(monkeypatch):
    model, sequences = get_tiny_transformer("gpt2"), [(1, 2, 3, 4)]
    cache = PrefixCache(model, row_count=1)
    cache.compute_states([0], [(1, 5, 6)])
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(packed_attention.PackedPass, "attend", Mock(side_effect=MemoryError))
        cache.compute_states([0], sequences)
    assert_plain_states(cache.compute_states([0], sequences), model, sequences)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [("gpt2", MAX_LENGTH), ("llama", MAX_LENGTH), ("mistral", 6)]
    + [(architecture, 0) for architecture in ("bert", "bloom", "gemma2", "lfm2", "rwkv")],
)
def test_max_shared_length(architecture, expected):
    assert find_max_shared_length(get_tiny_transformer(architecture)) == expected


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral", "bloom", "lfm2", "rwkv"])
@pytest.mark.parametrize("context_length", [1, 5, 6])
def test_lookahead_matches_plain_passes(architecture, context_length, monkeypatch):
    monkeypatch.setattr(lookahead, "CANDIDATES_PER_BLOCK", 8)
    monkeypatch.setattr(lookahead, "MIN_ROW_LENGTH", 2)
    model = get_tiny_transformer(architecture, transformers.AutoModelForCausalLM)
    context, token_ids = torch.arange(context_length), torch.arange(VOCAB_SIZE - 11, VOCAB_SIZE)
    blocks = list(lookahead.Lookahead(model, context).states(token_ids))
    assert list(map(len, blocks)) == [8, 3]
    sequences = [(*context.tolist(), token_id) for token_id in token_ids.tolist()]
    assert_plain_states(torch.cat(blocks), model, sequences)
