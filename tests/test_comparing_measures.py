"""Generation, fluency and estimates of `comparing`, against unbatched references."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from tiny_chat import TEXT_PROMPTS, OffsetReward, build_model, build_tokenizer
from tiny_decoder import (
    REWARD_TABLE,
    VOCAB_SIZE,
    build_reward_processor,
    compute_table_reward,
    get_tiny_model,
)

import offlist
from offlist.comparing import estimates, fluency
from offlist.comparing.generation import generate_texts
from offlist.comparing.prompts import prepend_instruction

TOKENIZER, STEP_COUNT, WEIGHT = build_tokenizer(), 6, 8
EOS_TOKEN_IDS = list(range(0, VOCAB_SIZE, 5))
OFFSETS = [0, 50, 100, 150, 200]


def generate(search, reward=compute_table_reward, model=None, prompts=TEXT_PROMPTS, indices=None):
    return generate_texts(
        model or get_tiny_model(),
        TOKENIZER,
        prompts,
        reward,
        search,
        prompt_indices=indices or range(len(prompts)),
        max_new_tokens=STEP_COUNT,
    )


@torch.no_grad()
def decode_reference(prompt, compute_rewards, weight, instruction="", eos_token_ids=()):
    """Return the token ids, ranks and final reward of exhaustive search on one unpadded row."""
    prompt_ids, token_ids, ranks = TOKENIZER.encode(prompt), [], []
    while len(token_ids) < STEP_COUNT and not set(token_ids) & set(eos_token_ids):
        input_ids = torch.tensor([TOKENIZER.encode(instruction) + prompt_ids + token_ids])
        logits = get_tiny_model()(input_ids).logits[0, -1]
        rewards = compute_rewards(prompt_ids + token_ids)
        token_ids.append(int((logits + weight * rewards).argmax()))
        ranks.append(logits.argsort(descending=True, stable=True).tolist().index(token_ids[-1]))
    return token_ids, ranks, pytest.approx(float(rewards[token_ids[-1]]))


def get_table_rewards(context_ids):
    return REWARD_TABLE[context_ids[-1]]


def compute_batched_reward(input_ids, rows, candidate_ids):
    return REWARD_TABLE[input_ids[rows, -1], candidate_ids]


@pytest.mark.parametrize("reward", [compute_table_reward, compute_batched_reward])
@pytest.mark.parametrize("kind", ["unguided", "in_place", "list"])
def test_padded_batch_with_early_eos_matches_reference(reward, kind):
    search = {
        "unguided": None,
        "in_place": build_reward_processor(WEIGHT),
        "list": [build_reward_processor(WEIGHT / 2)] * 2,
    }[kind]
    model = build_model(eos_token_id=EOS_TOKEN_IDS, do_sample=True, num_beams=2, temperature=9.0)
    texts = generate(search, reward, model)
    assert len({len(text.token_ids) for text in texts}) > 1
    for prompt, text in zip(TEXT_PROMPTS, texts, strict=True):
        assert (text.token_ids, text.ranks, text.reward) == decode_reference(
            prompt, get_table_rewards, WEIGHT if search else 0, eos_token_ids=EOS_TOKEN_IDS
        )
        assert text.prompt == prompt and text.evaluations == 0 and text.seconds > 0
        assert text.reply == "".join(f" w{token_id}" for token_id in text.token_ids if token_id)
    assert TOKENIZER.pad_token is None and TOKENIZER.padding_side == "right"


def test_goals_and_instructions_follow_prompt_indices_and_reward_sees_no_instruction():
    reward, indices = OffsetReward(OFFSETS), [3, 1, 3, 0]
    instructions = ["w50", "w51 w52 w53", "w54", "w55 w56", "w57"]
    search = offlist.Prompted(instructions, offlist.CertifiedSearch(reward, WEIGHT, batched=True))
    texts = generate(search, reward, build_model(eos_token_id=EOS_TOKEN_IDS), indices=indices)
    assert len({len(text.token_ids) for text in texts}) > 1
    for index, text in zip(indices, texts, strict=True):
        assert (text.token_ids, text.ranks, text.reward) == decode_reference(
            TEXT_PROMPTS[index],
            lambda ids, index=index: REWARD_TABLE[
                (ids[-1] + OFFSETS[index] + len(ids)) % VOCAB_SIZE
            ],
            WEIGHT,
            instructions[index],
            EOS_TOKEN_IDS,
        )
        assert text.prompt == TEXT_PROMPTS[index]
    assert search.search.reward is reward


def test_instruction_precedes_last_user_message():
    chat = [
        {"role": role, "content": content}
        for role, content in [("user", "w5"), ("assistant", "w6"), ("user", "w7")]
    ]
    assert prepend_instruction(chat, "w9") == [*chat[:2], {"role": "user", "content": "w9\nw7"}]
    assert prepend_instruction("w7", "w9") == "w9\nw7"
    (text,) = generate(offlist.Prompted("w9"), prompts=[chat])
    assert text.token_ids == decode_reference("w1 w5 w2 w6 w1 w9 w7 w2", get_table_rewards, 0)[0]
    assert text.prompt == "w7" and text.prompt_ids == [1, 5, 2, 6, 1, 7, 2]


@pytest.mark.parametrize("batched", [False, True])
def test_evaluations_match_the_search_record(batched):
    reward = compute_batched_reward if batched else compute_table_reward
    search = offlist.CertifiedSearch(reward, WEIGHT, batched=batched, temperature=1)
    torch.manual_seed(0)
    texts = generate(search, reward, build_model(eos_token_id=EOS_TOKEN_IDS))
    positions = search.audit().positions
    expected = positions.groupby("text")["evaluations"].mean()
    assert [text.evaluations for text in texts] == pytest.approx(
        list(expected) if batched else [positions["evaluations"].mean()] * len(texts)
    )


def test_ranks_skip_suppressed_tokens_and_break_ties_by_token_id():
    model = build_model(suppress_tokens=list(range(100)))
    torch.nn.init.zeros_(model.lm_head.weight)
    (text,) = generate(build_reward_processor(1), model=model, indices=[0])
    assert text.ranks == [token_id - 100 for token_id in text.token_ids]


@torch.no_grad()
def compute_reference_log_perplexity(prompt_ids, reply_ids):
    input_ids = torch.tensor([prompt_ids + reply_ids])
    log_probs = get_tiny_model()(input_ids).logits[0, len(prompt_ids) - 1 : -1].log_softmax(-1)
    return -log_probs[range(len(reply_ids)), reply_ids].mean().item()


@pytest.mark.parametrize("max_batch_tokens", [1, 20, 512])
def test_log_perplexities_match_reference_within_token_limit(monkeypatch, rng, max_batch_tokens):
    monkeypatch.setattr(fluency, "MAX_BATCH_TOKENS", max_batch_tokens)
    prompt_ids, reply_ids = (
        [rng.integers(VOCAB_SIZE, size=rng.integers(low, 7)).tolist() for _ in range(12)]
        for low in (2, 1)
    )
    model, shapes = build_model(), []
    model.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[0].shape))
    assert fluency.compute_token_log_perplexities(model, prompt_ids, reply_ids) == pytest.approx(
        list(map(compute_reference_log_perplexity, prompt_ids, reply_ids)), rel=1e-5
    )
    assert all(rows == 1 or rows * length <= max_batch_tokens for rows, length in shapes)


def test_text_log_perplexity_scores_tokens_that_end_after_the_prompt():
    prompts, texts = ["w5 w9", "w5 w9", "", "w5"], ["w5 w9 w3 w4", "w5 w91 w3", "w5 w6", "w5"]
    expected = map(compute_reference_log_perplexity, [[5, 9], [5], [5]], [[3, 4], [91, 3], [6]])
    assert fluency.compute_log_perplexities(
        get_tiny_model(), TOKENIZER, prompts, texts
    ) == pytest.approx([*expected, math.nan], rel=1e-5, nan_ok=True)


def test_paired_difference_is_paired_t_interval_without_missing_pairs(rng):
    baseline = rng.normal(size=20) * 10
    values = baseline + rng.normal(size=20)
    estimate = estimates.estimate_paired_difference([*values, math.nan], [*baseline, 3])
    assert estimate[1:4] == pytest.approx(
        (*stats.ttest_rel(values, baseline).confidence_interval(), 20)
    )


def test_proportion_has_clopper_pearson_interval_and_differs_in_points():
    hits = np.arange(30) < 12
    # The jackknife's design effect for independent prompts is n / (n - 1).
    successes, failures = 0.4 * 29, 0.6 * 29
    low = stats.beta.ppf(0.025, successes, failures + 1)
    high = stats.beta.ppf(0.975, successes + 1, failures)
    assert estimates.estimate_proportion(hits)[:3] == pytest.approx((0.4, low, high))
    difference = estimates.estimate_paired_difference(hits, ~hits)
    assert (difference.value, difference.unit) == (pytest.approx(-0.2), "points")


@pytest.mark.parametrize("values", [[], [math.nan], [2.0], [1.0, -math.inf]])
def test_mean_without_variance_has_undefined_interval(values):
    assert estimates.estimate_mean(values).interval == "undefined"
