"""`CertifiedSearch` and `AwareSearch` against brute force."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from tiny_decoder import (
    MAX_NEW_TOKENS,
    PROMPTS,
    REWARD_TABLE,
    VOCAB_SIZE,
    compute_table_reward,
    run_generate,
)

import offlist
from offlist.plumbing import log
from offlist.plumbing.errors import OfflistError
from offlist.processors.device_operations import sample_gumbel_noise


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def select_tokens(search, scores):
    """Run one step with each row's index as its context, and return the selected token ids."""
    processed_scores = search(torch.arange(len(scores))[:, None], torch.as_tensor(scores))
    assert (processed_scores.isfinite().sum(1) == 1).all()
    return processed_scores.argmax(1).tolist()


def make_table_reward(table, batched=True, calls=None):
    def compute_batched_reward(input_ids, rows, candidates):
        if calls is not None:
            calls.append(list(zip(rows.tolist(), candidates.tolist(), strict=True)))
        return torch.as_tensor(table)[rows, candidates]

    return (
        compute_batched_reward
        if batched
        else lambda context, token_ids: torch.as_tensor(table)[context[0], token_ids]
    )


@st.composite
def draw_scores_and_rewards(draw):
    """Draw scores with ties and masks, and rewards with ties, -inf and values at both bounds."""
    shape = draw(st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 7, 30, 300])))
    scores = draw(
        arrays(np.float32, shape, elements=st.sampled_from([-math.inf, -9, -2, 0, 0.5, 3]))
    )
    scores[:, draw(st.integers(0, shape[1] - 1))] = 1
    return scores, draw(
        arrays(np.float32, shape, elements=st.sampled_from([-math.inf, 0, 0.375, 1]))
    )


@settings(max_examples=300)
@given(
    draw_scores_and_rewards(),
    st.sampled_from([0, 1.1, 7.3, 200, -4.1]),
    st.sampled_from([None, 1, 5, 100]),
    st.sampled_from([None, 0.5, 1, 3]),
    st.booleans(),
    st.sampled_from([0, 3, 12, 500]),
)
def test_certified_search_matches_brute_force_given_same_noise(
    step, weight, top_k, temperature, batched, call_overhead
):
    scores, rewards = step
    log_probs = torch.from_numpy(scores).log_softmax(1).numpy()
    # The noise is indexed by rank with `top_k`, and by token id without it.
    candidate_lists = [
        sorted(range(len(row)), key=lambda token_id: -row[token_id])[:top_k]
        if top_k
        else range(len(row))
        for row in log_probs
    ]
    noise = (temperature or 0) * sample_gumbel_noise(
        (len(log_probs), len(candidate_lists[0])), make_generator()
    ).numpy()
    expected = []
    for row, candidate_ids in enumerate(candidate_lists):
        totals = {
            token_id: float(log_probs[row, token_id] + noise[row, rank])
            + weight * float(rewards[row, token_id])
            for rank, token_id in enumerate(candidate_ids)
            if log_probs[row, token_id] > -math.inf and rewards[row, token_id] > -math.inf
        }
        expected.append(max(totals, key=totals.get, default=None))
    options = {
        "top_k": top_k,
        "temperature": temperature,
        "generator": make_generator(),
        "batched": batched,
    }
    reward = make_table_reward(rewards, batched)
    reward.call_overhead = call_overhead
    search = offlist.CertifiedSearch(reward, weight, **options)
    if None in expected:
        with pytest.raises(OfflistError, match=f"row {expected.index(None)}, `reward`"):
            select_tokens(search, scores)
    else:
        assert select_tokens(search, scores) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "top_k"), [("certified", None), ("certified", 6), ("aware", 12)])
def test_samples_follow_exact_distribution(kind, top_k):
    sample_count, weight, temperature = 20_000, 3, 1.4
    log_probs = torch.randn(12, generator=make_generator(1)).log_softmax(0)
    rewards = torch.rand(12, generator=make_generator(2)).index_fill(
        0, log_probs.argmax(), -math.inf
    )
    table_reward, options = (
        make_table_reward(rewards.expand(sample_count, -1)),
        {"temperature": temperature, "batched": True},
    )
    if kind == "aware":
        search = offlist.AwareSearch(table_reward, weight, rewards, top_k, **options)
    else:
        search = offlist.CertifiedSearch(table_reward, weight, top_k=top_k, **options)
    torch.manual_seed(0)
    counts = np.bincount(select_tokens(search, log_probs.expand(sample_count, -1)), minlength=12)
    is_excluded = log_probs < log_probs.topk(top_k or 12).values[-1]
    expected_probs = (
        ((log_probs + weight * rewards) / temperature)
        .masked_fill(is_excluded, -math.inf)
        .double()
        .softmax(0)
        .numpy()
    )
    assert not counts[expected_probs == 0].any()
    assert (
        stats.chisquare(
            counts[expected_probs > 0], sample_count * expected_probs[expected_probs > 0]
        ).pvalue
        > 0.001
    )


def test_noise_follows_gumbel_distribution():
    assert (
        stats.kstest(sample_gumbel_noise((100_000,), make_generator()), "gumbel_r").pvalue > 0.001
    )


@pytest.mark.parametrize("kind", ["certified", "aware"])
def test_seed_or_generator_makes_sampling_reproducible(kind):
    def generate_texts(**options):
        if kind == "aware":
            return run_generate(
                offlist.AwareSearch(
                    compute_table_reward, 2, REWARD_TABLE[0], temperature=1, **options
                )
            )
        return run_generate(
            offlist.CertifiedSearch(compute_table_reward, 2, temperature=1, **options),
            do_sample=True,
        )

    assert torch.equal(generate_texts(), generate_texts()) and torch.equal(
        *(generate_texts(generator=make_generator(5)) for _ in "ab")
    )
    assert not torch.equal(
        generate_texts(generator=make_generator(5)), generate_texts(generator=make_generator(6))
    )


def test_batched_reward_receives_all_active_rows_and_no_duplicate_pair():
    calls, rewards = [], torch.zeros(3, 50).index_fill(1, torch.tensor([30]), 1)
    rewards[0, 0] = 1
    search = offlist.CertifiedSearch(make_table_reward(rewards, calls=calls), 50, batched=True)
    assert select_tokens(search, -torch.arange(50.0).expand(3, -1) / 10) == [0, 30, 30]
    assert [{row for row, _ in call} for call in calls] == [{0, 1, 2}] + [{1, 2}] * (len(calls) - 1)
    pairs = [pair for call in calls for pair in call]
    assert len(set(pairs)) == len(pairs) == search.evaluations < 80 and len(calls) < 12


@pytest.mark.parametrize(
    ("call_overhead", "row_count", "expected_sizes"),
    [(16, 16, [1, 8, 8, 3]), (16, 1, [1, 8, 11]), (256, 64, [1, 19]), (1024, 16, [20])],
)
def test_rounds_grow_with_call_overhead(call_overhead, row_count, expected_sizes):
    calls = []
    reward = make_table_reward(torch.zeros(row_count, 50), calls=calls)
    reward.call_overhead = call_overhead
    select_tokens(
        offlist.CertifiedSearch(reward, 1, top_k=20, batched=True), torch.zeros(row_count, 50)
    )
    assert [len(call) / row_count for call in calls] == expected_sizes


@pytest.mark.parametrize("options", [{}, {"top_k": 20}, {"max_evaluations": 6}])
def test_seeded_text_does_not_depend_on_rounds_or_record(options):
    def generate_texts(call_overhead, record):
        reward = partial(compute_table_reward)
        reward.call_overhead = call_overhead
        search = offlist.CertifiedSearch(reward, 9, temperature=1, record=record, **options)
        return run_generate(search), search.evaluations

    (first_text, first_count), (text, count) = generate_texts(0, True), generate_texts(999, False)
    assert torch.equal(text, first_text) and first_count < count


def test_top_k_without_bound_is_plain_rerank_in_one_call():
    calls, scores, rewards = [], 3 * REWARD_TABLE[:3], 90 * REWARD_TABLE[3:6] - 40
    reward = make_table_reward(rewards, calls=calls)
    search = offlist.CertifiedSearch(reward, 0.1, (-math.inf, math.inf), top_k=10, batched=True)
    top_k_ids = scores.topk(10).indices
    best_ranks = (scores + 0.1 * rewards).gather(1, top_k_ids).argmax(1)
    assert select_tokens(search, scores) == top_k_ids[range(3), best_ranks].tolist()
    assert list(map(len, calls)) == [30]
    assert search.audit([10]).positions["rank_at_most"].tolist() == [VOCAB_SIZE - 1] * 3


def test_reward_may_return_list_of_half_precision_tensors():
    def list_rewards(context_ids, candidate_ids):
        return [*rewards[candidate_ids[:-1]], -math.inf]

    rewards = torch.tensor([0, 1.0078125, 0.5, 1], dtype=torch.bfloat16)
    list_rewards.call_overhead = 99
    assert select_tokens(offlist.CertifiedSearch(list_rewards, 9), [[0.0, -1, -2, -3]]) == [1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_lowest_float_is_mask(dtype):
    search = offlist.CertifiedSearch(
        lambda _, token_ids: torch.where(token_ids == 1, 0, -math.inf), 1
    )
    scores = torch.full((1, 3), torch.finfo(dtype).min, dtype=dtype)
    with pytest.raises(OfflistError, match="allows no token"):
        select_tokens(search, scores)
    with pytest.raises(OfflistError, match="rejected every token that `scores` allows"):
        select_tokens(search, scores.index_fill(1, torch.tensor([0]), 2))
    with pytest.raises(OfflistError, match="NaN"):
        select_tokens(search, scores.index_fill(1, torch.tensor([2]), math.nan))


def test_rejected_token_is_never_selected():
    scores, rewards = (
        torch.tensor([[0.0, 0, 0], [90, 1, 0]]),
        torch.tensor([[0.0, 0, 0], [-math.inf, 0, 0]]),
    )
    assert select_tokens(
        offlist.CertifiedSearch(make_table_reward(rewards), 1, batched=True), scores
    ) == [0, 1]
    with pytest.raises(OfflistError, match=r"row 1, .*`max_evaluations`"):
        select_tokens(
            offlist.CertifiedSearch(make_table_reward(rewards), 1, max_evaluations=1, batched=True),
            scores,
        )
    with pytest.raises(OfflistError, match="row 0, `reward`"):
        select_tokens(
            offlist.AwareSearch(lambda _, token_ids: token_ids - math.inf, 1, [0, 1, 2], 2), scores
        )


def test_row_stays_guided_after_eos_while_generate_continues():
    def accept_only_token_seven(context, token_ids):
        return torch.where(token_ids == 7, 0, -math.inf)

    assert (
        run_generate(offlist.CertifiedSearch(accept_only_token_seven, 1, eos_token_id=7))[:, 4:]
        == 7
    ).all()


def test_only_the_reward_bound_used_for_pruning_must_be_finite():
    for weight, bounds in [(1, (-math.inf, 0)), (-1, (0, math.inf))]:
        offlist.CertifiedSearch(compute_table_reward, weight, bounds)
        with pytest.raises(OfflistError, match=r"`reward_range`.*AwareSearch"):
            offlist.CertifiedSearch(compute_table_reward, -weight, bounds)


@pytest.mark.parametrize(
    ("value", "dtype"), [(1.0000002, torch.float32), (1.0078125, torch.bfloat16)]
)
def test_reward_may_exceed_its_bound_by_rounding_error(value, dtype):
    search = offlist.CertifiedSearch(
        make_table_reward(torch.full((1, 9), value, dtype=dtype)), 9, (-1, 1), batched=True
    )
    assert select_tokens(search, torch.zeros(1, 9)) == [0] and search.evaluations == 1


def test_aware_search_reranks_k_candidates_including_top_half_by_probability():
    calls = []

    def compute_and_record_reward(input_ids, rows, candidates):
        calls.append((input_ids.shape[1] - 4, rows, candidates))
        return REWARD_TABLE[input_ids[rows, -1], candidates]

    search = offlist.AwareSearch(
        compute_and_record_reward, 5, REWARD_TABLE.mean(0), k=7, batched=True
    )
    output = run_generate(search, output_logits=True, return_dict_in_generate=True)
    assert search.evaluations == 7 * 3 * MAX_NEW_TOKENS and len(calls) == MAX_NEW_TOKENS + 1
    for step, logits in enumerate(output.logits):
        for row, (previous_id, token_id) in enumerate(output.sequences[:, 3 + step : 5 + step]):
            candidate_ids = torch.cat(
                [
                    token_ids[rows == row]
                    for call_step, rows, token_ids in calls
                    if call_step == step
                ]
            )
            assert len(candidate_ids.unique()) == 7 and set(candidate_ids[:4].tolist()) == set(
                logits[row].topk(4).indices.tolist()
            )
            assert (
                token_id
                == candidate_ids[
                    (logits[row] + 5 * REWARD_TABLE[previous_id])[candidate_ids].argmax()
                ]
            )


@pytest.mark.parametrize("sign", [1, -1])
def test_accurate_guess_beats_top_k_and_is_affine_invariant(sign):
    base_rewards = torch.randn(3, VOCAB_SIZE, generator=make_generator())

    def compute_row_reward(input_ids, rows, candidates):
        return sign * (
            base_rewards[rows, candidates] + 0.5 * REWARD_TABLE[input_ids[rows, -1], candidates]
        )

    def generate_texts(search_class, *arguments, **options):
        return run_generate(
            search_class(compute_row_reward, sign * 4, *arguments, batched=True, **options)
        )

    aware_result = generate_texts(offlist.AwareSearch, sign * base_rewards, k=10)
    assert torch.equal(
        aware_result, generate_texts(offlist.AwareSearch, sign * base_rewards * 1024 + 64, k=10)
    )
    top_k_result, exhaustive_result = (
        generate_texts(offlist.CertifiedSearch, (-9, 9), top_k=k) for k in (10, None)
    )
    top_k_result, aware_result, exhaustive_result = (
        base_rewards.gather(1, x[:, 4:]).mean()
        for x in (top_k_result, aware_result, exhaustive_result)
    )
    assert aware_result - top_k_result > 0.8 * (exhaustive_result - top_k_result) > 0.4


def test_guess_follows_sign_of_weight():
    def build_search(weight):
        return offlist.AwareSearch(compute_table_reward, weight, REWARD_TABLE[9], k=4)

    run_generate(search := build_search(30))
    search.weight = -30
    assert torch.equal(run_generate(search), run_generate(build_search(-30)))


def test_guess_per_prompt_is_repeated_for_returned_sequences_and_can_be_selected():
    def generate_texts(search, prompts):
        return run_generate(search, prompts, do_sample=True, num_return_sequences=2)[:, 4:].tolist()

    # Each prompt has one rewarded token, which only its own guess puts on the list.
    guess = torch.eye(VOCAB_SIZE)[[70, 80, 90]]
    search = offlist.AwareSearch(lambda _, ids: guess.sum(0)[ids], 99, guess, 2, temperature=1)
    expected = [[token_id] * MAX_NEW_TOKENS for token_id in (70, 70, 80, 80, 90, 90)]
    assert generate_texts(search, PROMPTS) == expected
    assert generate_texts(search.select_prompts([2]), PROMPTS[2:]) == expected[4:]
    with pytest.raises(OfflistError, match="`guess` has 3 rows"):
        search.select_prompts([3])


def test_aware_search_finds_rewarded_token_when_top_k_rewards_are_constant():
    rewards = torch.zeros(VOCAB_SIZE).index_fill(0, torch.tensor([77]), 1)
    assert (
        run_generate(offlist.AwareSearch(lambda _, token_ids: rewards[token_ids], 99, rewards, 4))[
            :, 4:
        ]
        == 77
    ).all()


def test_aware_search_evaluates_only_unmasked_tokens():
    search = offlist.AwareSearch(
        lambda context, token_ids: token_ids, 1, [0, 1, 2, 3, -math.inf], k=20
    )
    assert (
        select_tokens(search, [[0, -math.inf, 0, -math.inf, 0]]) == [4] and search.evaluations == 3
    )


@pytest.mark.parametrize(
    "guess", [torch.zeros(VOCAB_SIZE - 1), torch.zeros(2, VOCAB_SIZE), [math.nan] * VOCAB_SIZE]
)
def test_aware_search_rejects_invalid_guess(guess):
    with pytest.raises(OfflistError, match="`guess`"):
        run_generate(offlist.AwareSearch(compute_table_reward, 1, guess))


def test_score_alone_passes_tensors_on_device_of_reward():
    def compute_reward(context_ids, candidate_ids):
        assert context_ids.device == candidate_ids.device == reward_model.weight.device
        return [1] * len(candidate_ids)

    reward_model = torch.nn.Linear(1, 1, device="meta")
    assert offlist.score_alone(compute_reward, 3).tolist() == [1, 1, 1]


def test_score_alone_uses_empty_context_and_logs_progress(monkeypatch, capsys):
    monkeypatch.setattr(log, "PROGRESS_INTERVAL_SECONDS", 0)
    assert offlist.score_alone(
        lambda context, token_ids: token_ids + len(context), 9000
    ).tolist() == [*range(9000)]
    assert "100%" in capsys.readouterr().err
    guess = offlist.score_alone(make_table_reward(REWARD_TABLE), VOCAB_SIZE, batched=True, rows=2)
    np.testing.assert_array_equal(guess, REWARD_TABLE[:2])
