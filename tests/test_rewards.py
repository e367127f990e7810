"""`ClassifierReward` and `EmbeddingReward`, against a plain pass over each text alone."""

import math
import pickle
from copy import deepcopy

import numpy as np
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
from offlist.plumbing.errors import OfflistError
from offlist.rewards.protocol import PromptBatch

CONTEXT_IDS = torch.tensor([[5, 6, 7]])
LABELS = [1, 0, 1]


def build_reward(model=None, tokenizer_name="decoder", **options):
    return offlist.ClassifierReward(
        model or get_tiny_classifier("gpt2"),
        get_word_tokenizer(tokenizer_name),
        get_word_tokenizer() if tokenizer_name == "encoder" else None,
        **{"include_prompt": True, "label": 0} | options,
    )


def score_candidate(reward, token_id=9):
    return reward(CONTEXT_IDS, torch.tensor([0]), torch.tensor([token_id]))[0]


@pytest.mark.parametrize(
    ("architecture", "tokenizer_name", "pad_token_id", "include_prompt"),
    [
        ("gpt2", "decoder", None, True),
        ("gpt2", "decoder", 0, True),
        ("gpt2", "decoder", 0, False),
        ("gpt2", "encoder", 0, True),
        ("llama", "bos", None, False),
        ("llama", "bos", 0, True),
        ("llama", "encoder", None, False),
        ("bert", "encoder", 0, True),
        ("bert", "encoder", 0, False),
        ("bert", "bos", 0, True),
        ("mistral", "decoder", 0, True),
        ("bloom", "decoder", None, True),
        ("bloom", "decoder", 0, False),
    ],
)
def test_classifier_matches_plain_passes(
    architecture, tokenizer_name, pad_token_id, include_prompt
):
    model = get_tiny_classifier(architecture, pad_token_id=pad_token_id)
    reward = build_reward(model, tokenizer_name, include_prompt=include_prompt, label=LABELS)
    if architecture == "bloom":  # ALiBi has no length limit.
        reward._text_encoder.max_length = get_tiny_transformer("gpt2").config.n_positions

    def compute_expected(prompt_index, token_ids):
        logits = compute_plain_logits(model, reward.tokenizer, token_ids)
        return logits.softmax(0)[LABELS[prompt_index]]

    assert_rewards_match_along_batch(reward, compute_expected)


@pytest.mark.parametrize(
    ("architecture", "tokenizer_name", "include_prompt"),
    [("bert", "encoder", True), ("gpt2", "decoder", False), ("llama", "bos", True)],
)
def test_embedding_matches_plain_passes(architecture, tokenizer_name, include_prompt):
    model, tokenizer = get_tiny_transformer(architecture), get_word_tokenizer(tokenizer_name)
    goal_ids = [[3, 8], [9], [30, 31, 32]]
    goals = get_word_tokenizer().batch_decode(goal_ids)
    reward = offlist.EmbeddingReward(
        model, tokenizer, get_word_tokenizer(), goals, include_prompt=include_prompt
    )
    goal_embeddings = [compute_plain_embedding(model, tokenizer, ids) for ids in goal_ids]
    assert_rewards_match_along_batch(
        reward,
        lambda index, ids: compute_plain_embedding(model, tokenizer, ids) @ goal_embeddings[index],
    )


def test_half_precision_gives_float32_rewards():
    model = deepcopy(get_tiny_classifier("llama")).bfloat16()
    reward = build_reward(model)
    assert reward.call_overhead > 1
    assert_rewards_match_along_batch(
        reward,
        lambda _, ids: compute_plain_logits(model, reward.tokenizer, ids).softmax(0)[0],
        tolerance=0.05,
    )


@pytest.mark.parametrize("tokenizer_name", ["decoder", "encoder"])
def test_causal_classifier_reads_a_context_once(tokenizer_name):
    model, token_counts = get_tiny_classifier("gpt2"), []
    input_ids = torch.tensor([[5, 6, 7] * 4 + [9]])
    compute_rewards = build_reward(model, tokenizer_name).start_batch(
        PromptBatch(input_ids[:, :-1])
    )
    rows, candidate_ids = torch.tensor([0, 0, 0]), torch.tensor([9, 10, 11])
    compute_rewards(input_ids[:, :-1], rows, candidate_ids)
    embedding = model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, args: token_counts.append(args[0].numel())):
        compute_rewards(input_ids, rows, candidate_ids)
    # The other tokenizer ends each text with a separator, and the prefix covers one candidate.
    assert token_counts == [3 if tokenizer_name == "decoder" else 6]


def test_classifier_that_reads_padding_runs_each_text_alone():
    """ConvBERT's convolutions ignore the attention mask."""
    model = get_tiny_classifier("convbert")
    reward = build_reward(model, "encoder", transform="logit")
    rewards = reward(CONTEXT_IDS, torch.tensor([0, 0]), torch.tensor([9, 12]))
    expected = [compute_plain_logits(model, reward.tokenizer, [5, 6, 7, i])[0] for i in (9, 12)]
    torch.testing.assert_close(rewards, torch.stack(expected))


@pytest.mark.parametrize(
    ("options", "label", "uses_softmax"),
    [
        ({"num_labels": 1}, None, False),
        ({"num_labels": 3}, 2, True),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, 2, False),
    ],
)
def test_transforms_and_their_ranges(options, label, uses_softmax):
    model = get_tiny_classifier("gpt2", **options)
    logits = compute_plain_logits(model, get_word_tokenizer(), [5, 6, 7, 9]).tolist()
    logit = logits[label or 0]
    probability = math.exp(logit) / sum(map(math.exp, logits if uses_softmax else [0, logit]))
    for transform, expected, expected_range in [
        ("probability", probability, (0, 1)),
        ("log_probability", math.log(probability), (-math.inf, 0)),
        ("logit", logit, (-math.inf, math.inf)),
        ("clamp", min(max(logit, 0), 1), (0, 1)),
    ]:
        reward = build_reward(model, label=label, transform=transform)
        assert score_candidate(reward).item() == pytest.approx(expected, abs=1e-5)
        assert reward.reward_range == expected_range


@pytest.mark.parametrize("label", ["POSITIVE", "positive", np.int64(1), np.array(["Positive"])])
def test_label_is_an_index_or_a_name_in_any_case(label):
    model = deepcopy(get_tiny_classifier("gpt2"))
    model.config.id2label = {0: "NEGATIVE", 1: "POSITIVE"}
    expected = score_candidate(build_reward(model, label=1))
    assert score_candidate(build_reward(model, label=label)) == expected


@pytest.mark.parametrize("label", [None, "happy", 2, -1, True, 1.0, [], [0, "happy"]])
def test_unknown_label_error_lists_the_outputs(label):
    with pytest.raises(OfflistError, match=r"`label` must be .* 1: 'LABEL_1'"):
        build_reward(label=label)


def test_invalid_arguments_are_rejected():
    with pytest.raises(OfflistError, match=r"`transform` must be one of .* got 'sigmoid'"):
        build_reward(transform="sigmoid")
    for auto_class in (transformers.AutoModel, transformers.AutoModelForCausalLM):
        with pytest.raises(OfflistError, match="must be a sequence classifier"):
            build_reward(get_tiny_transformer("gpt2", auto_class))
    with pytest.raises(OfflistError, match="for each of 3 prompts, but the batch has 1 rows"):
        score_candidate(build_reward(label=LABELS))


@pytest.mark.parametrize(
    "prompts",
    [
        PromptBatch(CONTEXT_IDS, vocab_size=VOCAB_SIZE - 1),
        PromptBatch(CONTEXT_IDS, vocab_size=50_257),
        PromptBatch(CONTEXT_IDS, vocab_size=VOCAB_SIZE, special_token_ids=(VOCAB_SIZE - 1,)),
        PromptBatch(CONTEXT_IDS + VOCAB_SIZE),
    ],
)
def test_foreign_vocabulary_is_rejected(prompts):
    with pytest.raises(OfflistError, match="as `decoder_tokenizer`"):
        build_reward().start_batch(prompts)


def test_padding_without_a_mask_is_rejected():
    with pytest.raises(OfflistError, match="attention mask"):
        build_reward().start_batch(PromptBatch(torch.tensor([[0, 5], [6, 7]])))


@pytest.mark.parametrize("attention_mask", [None, torch.ones(1, 3)])
def test_prompt_given_as_embeddings_cannot_be_included(attention_mask):
    with pytest.raises(OfflistError, match="include_prompt=False"):
        build_reward().start_batch(PromptBatch(CONTEXT_IDS[:, :0], attention_mask))


def test_id_beyond_the_vocabulary_is_rejected_as_a_candidate():
    assert score_candidate(build_reward(), VOCAB_SIZE) == -math.inf


def test_selected_prompt_survives_pickling():
    reward = pickle.loads(pickle.dumps(build_reward(label=LABELS).select_prompts([1])))
    assert score_candidate(reward) == score_candidate(build_reward(label=LABELS[1]))
