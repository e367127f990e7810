"""Each recipe of docs/replacing-a-rerank.md on a left-padded batch, against its decoder's rule.

The references run each prompt alone, without padding or a cache.
"""

import re

import pytest
import torch
from helpers import ROOT
from reward_reference import PROMPTS, get_tiny_classifier
from tiny_decoder import VOCAB_SIZE, get_tiny_model
from tiny_transformers import get_tiny_transformer, get_word_tokenizer
from torch.nn import functional

from offlist.processors.device_operations import sample_gumbel_noise

STEP_COUNT, SEED, LABELS = 4, 0, [1, 0, 0]
TOKENIZER, REWARD_TOKENIZER = (get_word_tokenizer(name, VOCAB_SIZE) for name in ("decoder", "bos"))
RECIPES = {
    section.partition("\n")[0]: re.findall(r"```python\n(.*?)```", section, re.S)
    for section in (ROOT / "docs/replacing-a-rerank.md").read_text().split("\n## ")[1:]
}


def run_recipe(source, **variables):
    """Return the recipe's variables. `replies` are the generated token ids."""
    assert len(source.splitlines()) <= 8
    inputs = {**TOKENIZER(PROMPTS, padding=True, return_tensors="pt"), "pad_token_id": 0}
    variables |= {"model": get_tiny_model(), "tokenizer": TOKENIZER, "inputs": inputs}
    variables |= {"reward_tokenizer": REWARD_TOKENIZER}
    torch.manual_seed(SEED)
    exec(source.replace("max_new_tokens=20", f"max_new_tokens={STEP_COUNT}"), variables)
    return variables | {"replies": variables["output"][:, -STEP_COUNT:]}


@torch.no_grad()
def iterate_steps(replies, k, compute_rewards):
    """Yield each step's written tokens, and the top `k` ids and their guided logits, by row.

    `compute_rewards(prompt_index, token_ids)` scores unpadded texts of equal length.
    """
    torch.manual_seed(SEED)
    for step in range(STEP_COUNT):
        candidate_ids, totals = [], []
        for row, reply in enumerate(replies.tolist()):
            prompt_index = row * len(PROMPTS) // len(replies)
            context = TOKENIZER.encode(PROMPTS[prompt_index]) + reply[:step]
            top = get_tiny_model()(torch.tensor([context])).logits[0, -1].topk(k)
            texts = [[1, *context, token_id] for token_id in top.indices.tolist()]
            candidate_ids.append(top.indices)
            totals.append(top.values + compute_rewards(prompt_index, torch.tensor(texts)))
        yield replies[:, step], torch.stack(candidate_ids), torch.stack(totals)


def assert_rule_selects(replies, k, compute_rewards, temperature=0):
    """Sampling is the argmax of the guided logits plus Gumbel noise, which the search draws."""
    is_guided = False
    for token_ids, candidate_ids, totals in iterate_steps(replies, k, compute_rewards):
        noise = temperature * sample_gumbel_noise(totals.shape, None)
        indices = (totals + noise).argmax(1, keepdim=True)
        assert token_ids.tolist() == candidate_ids.gather(1, indices)[:, 0].tolist()
        is_guided |= bool(totals.argmax(1).any())
    assert is_guided


def get_reward_model(label_count):
    """Its pad token is no candidate, and lets the reference run a batch."""
    options = {"vocab_size": VOCAB_SIZE + 1, "pad_token_id": VOCAB_SIZE}
    return get_tiny_classifier("gpt2", num_labels=label_count, **options)


def compute_fudge_rewards(prompt_index, token_ids):
    return get_reward_model(2)(token_ids).logits.log_softmax(1)[:, LABELS[prompt_index]]


def test_every_recipe_has_a_test():
    counts = {"RAD": 1, "ARGS": 1, "FUDGE": 2, "A topic": 1, "A hard constraint": 1}
    assert {name: len(sources) for name, sources in RECIPES.items()} == counts


@pytest.mark.parametrize("inverse", [False, True])
def test_rad_recipe_samples_by_the_clamped_reward(inverse):
    model = get_reward_model(1)

    def compute_rewards(_, token_ids):
        rewards = model(token_ids).logits[:, 0].clamp(0, 1)
        return 30 * (1 - rewards if inverse else rewards)

    source = RECIPES["RAD"][0].replace("weight=", "weight=-" if inverse else "weight=")
    assert_rule_selects(run_recipe(source, reward_model=model)["replies"], 20, compute_rewards, 1)


@pytest.mark.parametrize("temperature", [None, 0.7])
def test_args_recipe_selects_among_all_ten(temperature):
    model = get_reward_model(1)
    source = RECIPES["ARGS"][0].replace("top_k=10", f"top_k=10, temperature={temperature}")
    result = run_recipe(source, reward_model=model)
    assert result["search"].evaluations == 10 * result["replies"].numel()
    assert_rule_selects(
        result["replies"], 10, lambda _, ids: 1.5 * model(ids).logits[:, 0], temperature or 0
    )


def test_fudge_recipe_keeps_each_label_with_its_prompt():
    # With do_sample=True, `generate` draws from the global generator, so the search needs its own.
    source = (
        RECIPES["FUDGE"][0]
        .replace("do_sample=False", "do_sample=True, num_return_sequences=2")
        .replace("temperature=1", "temperature=1, generator=generator")
    )
    generator = torch.Generator().manual_seed(SEED)
    result = run_recipe(
        source, reward_model=get_reward_model(2), labels=LABELS, generator=generator
    )
    assert result["search"].evaluations < 50 * result["replies"].numel()
    assert_rule_selects(result["replies"], 200, compute_fudge_rewards, 1)


def test_exact_fudge_recipe_samples_among_the_best_ten():
    first_source, source = RECIPES["FUDGE"]
    reward = run_recipe(first_source, reward_model=get_reward_model(2), labels=LABELS)["reward"]
    replies = run_recipe(source, reward=reward)["replies"]
    for token_ids, candidate_ids, totals in iterate_steps(replies, 200, compute_fudge_rewards):
        best = totals.topk(10)
        probs = torch.zeros(len(replies), VOCAB_SIZE).scatter(
            1, candidate_ids.gather(1, best.indices), best.values.softmax(1)
        )
        assert token_ids.tolist() == probs.multinomial(1)[:, 0].tolist()


def test_topic_recipe_scores_at_least_as_high_as_the_top_ten():
    encoder, goals = get_tiny_transformer("bert", vocab_size=VOCAB_SIZE), ["w7 w8", "w90", "w300"]

    def embed_texts(token_ids):
        return functional.normalize(encoder(token_ids).last_hidden_state.mean(1))

    def compute_rewards(prompt_index, token_ids):
        goal_ids = torch.tensor([REWARD_TOKENIZER.encode(goals[prompt_index])])
        return 1000 * embed_texts(token_ids) @ embed_texts(goal_ids)[0]

    # A random encoder's cosines differ too little for the recipe's weight to change a token.
    source = RECIPES["A topic"][0].replace("weight=30", "weight=1000")
    replies = run_recipe(source, reward_model=encoder, goals=goals)["replies"]
    gains = torch.cat(
        [
            totals[candidate_ids == token_ids[:, None]] - totals[:, :10].amax(1)
            for token_ids, candidate_ids, totals in iterate_steps(
                replies, VOCAB_SIZE, compute_rewards
            )
        ]
    )
    assert gains.min() >= 0 and gains.max() > 0


def test_constraint_recipe_samples_the_valid_tokens_of_the_reply():
    def is_valid(reply):
        return (sum(reply) + len(reply)) % 3 == 0

    replies = run_recipe(RECIPES["A hard constraint"][0], is_valid=is_valid)["replies"]

    def compute_rewards(prompt_index, token_ids):
        start = 1 + len(TOKENIZER.encode(PROMPTS[prompt_index]))
        return torch.tensor([is_valid(ids[start:]) for ids in token_ids.tolist()]).log()

    for token_ids, candidate_ids, totals in iterate_steps(replies, VOCAB_SIZE, compute_rewards):
        scores = torch.empty_like(totals).scatter(1, candidate_ids, totals)
        expected = (scores + sample_gumbel_noise(scores.shape, None)).argmax(1)
        assert token_ids.tolist() == expected.tolist()
