"""A reward's values along a batch, against a plain pass over each text alone."""

import random

import torch
import transformers
from tiny_transformers import MAX_LENGTH, VOCAB_SIZE, get_tiny_transformer, get_word_tokenizer
from torch.nn import functional

from offlist.rewards.protocol import PromptBatch

PROMPTS = ["w5 w9 w12 w7 w30", "w8", "w21 w4 w4"]


def get_tiny_classifier(architecture, **options):
    auto_class = transformers.AutoModelForSequenceClassification
    return get_tiny_transformer(architecture, auto_class, **options)


def encode_alone(model, tokenizer, token_ids):
    """Return the inputs of `model` for the decoder's `token_ids`, through their text."""
    is_foreign = tokenizer is get_word_tokenizer("encoder")
    text = get_word_tokenizer().decode(token_ids, skip_special_tokens=is_foreign)
    encoding = tokenizer(text, truncation=True, max_length=MAX_LENGTH, return_tensors="pt")
    return encoding["input_ids"].to(model.device)


@torch.no_grad()
def compute_plain_logits(model, tokenizer, token_ids):
    return model(encode_alone(model, tokenizer, token_ids)).logits[0].float()


@torch.no_grad()
def compute_plain_embedding(model, tokenizer, token_ids):
    states = model(encode_alone(model, tokenizer, token_ids)).last_hidden_state[0]
    return functional.normalize(states.float().mean(0), dim=0)


def assert_rewards_match_along_batch(reward, compute_expected, seed=0, tolerance=1e-4):
    """Call `reward` as a search does, and compare with `compute_expected(prompt_index, ids)`.

    The batch is left-padded, with two rows a prompt. Rows end, steps have 0 to 2 calls, a
    candidate may be the EOS and pad token 0, and the texts outgrow the model's length.
    """
    rng, tokenizer = random.Random(seed), get_word_tokenizer()
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    input_ids, attention_mask = (
        inputs[name].repeat_interleave(2, 0) for name in ("input_ids", "attention_mask")
    )
    compute_rewards = reward.start_batch(PromptBatch(input_ids, attention_mask, 2, VOCAB_SIZE))
    texts = [
        row_ids[mask.bool()].tolist() if reward.include_prompt else []
        for row_ids, mask in zip(input_ids, attention_mask, strict=True)
    ]
    active_rows = list(range(len(texts)))
    for step in range(MAX_LENGTH + 2):
        selected_ids = [rng.randrange(3, VOCAB_SIZE) for _ in texts]
        is_checked = step < 4 or step >= MAX_LENGTH - 3 or step % 6 == 0
        for _ in range(rng.randint(1, 2) if is_checked else 0):
            rows = rng.choices(active_rows, k=rng.randint(1, 5))
            token_ids = [
                rng.choice([0, selected_ids[row], selected_ids[row], rng.randrange(3, VOCAB_SIZE)])
                for row in rows
            ]
            rewards = compute_rewards(input_ids, torch.tensor(rows), torch.tensor(token_ids))
            expected = [
                compute_expected(row // 2, [*texts[row], token_id])
                for row, token_id in zip(rows, token_ids, strict=True)
            ]
            torch.testing.assert_close(rewards, torch.stack(expected), atol=tolerance, rtol=0)
        if step in (1, 3, 12):
            active_rows.remove(rng.choice(active_rows))
        next_ids = [selected_ids[row] * (row in active_rows) for row in range(len(texts))]
        input_ids = torch.cat([input_ids, torch.tensor(next_ids)[:, None]], dim=1)
        texts = [[*text, token_id] for text, token_id in zip(texts, next_ids, strict=True)]
