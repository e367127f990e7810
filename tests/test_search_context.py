"""What a search reads from the call that runs it: the prompts, and the later processors."""

import copy
import gc
import math
import pickle
import re
import weakref
from ast import literal_eval
from functools import partial

import pytest
import torch
import transformers
from tiny_decoder import (
    MAX_NEW_TOKENS,
    PROMPTS,
    REWARD_TABLE,
    VOCAB_SIZE,
    compute_table_reward,
    get_tiny_model,
    run_generate,
)

import offlist
from offlist.plumbing.errors import OfflistError
from offlist.processors import generation_context

MASK = (PROMPTS > 0).long()
build_search = partial(offlist.CertifiedSearch, compute_table_reward, 5)


class StatefulReward:
    """Follows the reward protocol with the table's values, and logs what it receives."""

    batched, reward_range, call_overhead = True, (0, 1), 8

    def __init__(self):
        self.prompt_batches, self.texts, self.functions = [], [], weakref.WeakSet()

    def __call__(self, input_ids, rows, candidate_ids):
        return REWARD_TABLE[input_ids[rows, -1] if input_ids.shape[1] else 0, candidate_ids]

    def __reduce__(self):
        return StatefulReward, ()

    def start_batch(self, prompts):
        def compute_rewards(input_ids, rows, candidate_ids):
            self.texts.append(input_ids)
            return self(input_ids, rows, candidate_ids)

        self.prompt_batches.append(prompts)
        self.functions.add(compute_rewards)
        return compute_rewards

    def select_prompts(self, indices):
        clone = StatefulReward()
        clone.indices = indices
        return clone


def generate_with_processors(processors, model=None, **options):
    options = {"attention_mask": MASK, "max_new_tokens": 3, "pad_token_id": 0} | options
    inputs = None if "inputs_embeds" in options else PROMPTS
    return (model or get_tiny_model()).generate(inputs, logits_processor=processors, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"cache_implementation": "static"}, {"do_sample": True, "num_return_sequences": 2}],
)
def test_reward_receives_prompts_of_generate_and_is_freed_when_it_returns(options):
    reward, count = StatefulReward(), options.get("num_return_sequences", 1)
    search = offlist.CertifiedSearch(reward, 5, temperature=1)
    gc.disable()
    try:
        sequences = run_generate(search, **options)
        assert not reward.functions
    finally:
        gc.enable()
    assert torch.equal(sequences, run_generate(build_search(temperature=1), **options))
    ((input_ids, mask, *settings),) = reward.prompt_batches
    assert torch.equal(input_ids, PROMPTS.repeat_interleave(count, 0))
    assert torch.equal(mask, MASK.repeat_interleave(count, 0))
    assert settings == [count, VOCAB_SIZE, (0,)]
    assert torch.equal(reward.texts[-1], sequences[:, :-1])


def test_unpadded_batch_has_mask_of_ones():
    run_generate(offlist.CertifiedSearch(reward := StatefulReward(), 5), PROMPTS[1:2])
    assert reward.prompt_batches[0].attention_mask.tolist() == [[1] * 4]


def test_inputs_embeds_give_empty_prompts():
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5)
    embeddings = get_tiny_model().get_input_embeddings()(PROMPTS)
    sequences = generate_with_processors([search], inputs_embeds=embeddings)
    ((input_ids, mask, *_),) = reward.prompt_batches
    assert input_ids.shape == mask.shape == (3, 0)
    assert torch.equal(reward.texts[-1], sequences[:, :-1])
    assert search.audit().positions["step"].tolist() == [0, 1, 2] * 3


def test_encoder_decoder_gives_mask_of_decoder():
    sizes = {"d_model": 8, "d_ff": 8, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCAB_SIZE, decoder_start_token_id=0, **sizes)
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5)
    generate_with_processors([search], transformers.T5ForConditionalGeneration(config).eval())
    assert reward.prompt_batches[0].attention_mask.tolist() == [[1]] * 3


@pytest.mark.parametrize("is_shared", [False, True])
def test_search_can_run_on_slice_of_rows(is_shared):
    def process_rows(input_ids, scores):
        rows = zip(searches, input_ids.split(1), scores.split(1), strict=True)
        return torch.cat([search(row_ids, row_scores) for search, row_ids, row_scores in rows])

    eos_token_id, reward = int(run_generate(build_search())[1, 6]), StatefulReward()
    first_search = offlist.CertifiedSearch(reward, 5)
    searches = [first_search if is_shared else copy.copy(first_search) for _ in PROMPTS]
    assert torch.equal(
        run_generate(process_rows, eos_token_id=eos_token_id),
        run_generate(build_search(), eos_token_id=eos_token_id),
    )
    text_lengths = first_search.audit().positions.groupby("text").size().tolist()
    assert text_lengths == [MAX_NEW_TOKENS, 3, MAX_NEW_TOKENS]
    assert torch.equal(torch.cat([batch.attention_mask for batch in reward.prompt_batches]), MASK)


def test_custom_loop_gives_its_mask_and_reward_sees_beyond_sliding_window():
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5, eos_token_id=[])
    search.start_texts(attention_mask=MASK[:, :2].tolist())
    for length in (2, 3, 4):
        search(PROMPTS[:, length - 2 : length], REWARD_TABLE[:3])
    assert torch.equal(reward.prompt_batches[0].attention_mask, MASK[:, :2])
    assert torch.equal(reward.texts[-1], PROMPTS)
    # Pickling the open batch would fail on the reward's local function.
    assert pickle.loads(pickle.dumps(search)).evaluations == search.evaluations
    search.start_texts(attention_mask=MASK)
    assert not reward.functions
    with pytest.raises(OfflistError, match=r"`attention_mask`.*\(3, 4\)"):
        search(PROMPTS[:, :2], REWARD_TABLE[:3])


def test_custom_loop_frees_reward_state_of_earlier_batch_and_can_resume_it():
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5)
    for row in (1, 2):
        search(PROMPTS[row, None, :2], REWARD_TABLE[:1])
    assert len(reward.functions) == 1 and reward.prompt_batches[0].attention_mask is None
    search(PROMPTS[1:2, :3], REWARD_TABLE[:1])
    assert reward.prompt_batches[2] is reward.prompt_batches[0]
    assert torch.equal(reward.texts[-1], PROMPTS[1:2, :3])


def test_missing_private_names_of_transformers_are_not_guessed():
    def generate(search, config):
        return search(PROMPTS, REWARD_TABLE[:3])

    # The same code as a frame of the generation module, without the variables that are read there.
    module_globals = globals() | {"__name__": generation_context.GENERATION_MODULE}
    generate = type(generate)(generate.__code__, module_globals)
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5)
    with pytest.raises(OfflistError, match="`eos_token_id`"):
        generate(search, transformers.GenerationConfig())
    search.eos_token_id = []
    generate(search, transformers.GenerationConfig())
    assert reward.prompt_batches[0].attention_mask is None


def test_search_takes_settings_from_current_reward_unless_given():
    search = offlist.CertifiedSearch(reward := StatefulReward(), 5)
    reward.reward_range = (-1, 2)
    assert search.batched and search.reward_range == (-1, 2)
    assert offlist.CertifiedSearch(reward, 5, (0, 3)).reward_range == (0, 3)
    assert search.select_prompts([2]).reward.indices == [2] and search.reward is reward
    search.reward = compute_table_reward
    assert not search.batched and search.reward_range == (0, 1)
    with pytest.raises(OfflistError, match="`batched`"):
        offlist.CertifiedSearch(reward, 5, batched=False)


def test_score_alone_takes_settings_from_reward():
    reward = StatefulReward()
    reward.prompt_count = 2
    assert offlist.score_alone(reward, VOCAB_SIZE).tolist() == [REWARD_TABLE[0].tolist()] * 2


@pytest.mark.parametrize(
    "processor", [transformers.NoRepeatNGramLogitsProcessor(1), lambda input_ids, scores: scores]
)
def test_search_rejects_later_processor(processor):
    generate_with_processors([processor, build_search()])
    for first in (build_search(), transformers.LogitsProcessorList([build_search()])):
        with pytest.raises(OfflistError, match="would run after the search"):
            generate_with_processors([partial(first.__call__), processor])
    with pytest.raises(OfflistError, match="would run after the search"):
        transformers.LogitsProcessorList([build_search(), processor])(PROMPTS, REWARD_TABLE[:3])


def test_search_rejects_wrapper_that_overrides_its_token():
    search = build_search()
    with pytest.raises(OfflistError, match=r"selected token \d+, but generate wrote"):
        run_generate(lambda input_ids, scores: search(input_ids, scores).flip(1))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {"top_k": 50},
        {"top_p": 0.9},
        {"top_h": 0.5},
        {"watermarking_config": transformers.WatermarkingConfig()},
    ],
)
@pytest.mark.parametrize("use_config", [False, True])
def test_search_rejects_generate_setting_that_it_would_ignore(options, use_config):
    (name,), options = options, options | {"do_sample": True}
    if use_config:
        options = {"generation_config": transformers.GenerationConfig(**options)}
    with pytest.raises(OfflistError, match=f"pass {name}="):
        run_generate(build_search(temperature=1), **options)


def test_search_accepts_generate_settings_that_it_obeys():
    options = {"temperature": 0.5, "top_k": 7}
    search = build_search(generator=torch.Generator().manual_seed(0), **options)
    expected = run_generate(copy.deepcopy(search))
    actual = run_generate(search, do_sample=True, renormalize_logits=True, **options)
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("temperature", [None, 1])
def test_advice_of_refusal_works_for_model_that_samples_by_default(temperature):
    model = copy.deepcopy(get_tiny_model())
    model.generation_config.update(do_sample=True, temperature=0.7, top_p=0.8, top_k=20, min_p=0.1)
    generate = partial(generate_with_processors, model=model, num_return_sequences=3)
    with pytest.raises(OfflistError) as error_info:
        generate([build_search(temperature=temperature)])
    assert "do_sample=False" not in str(error_info.value)
    arguments = re.findall(r"(\w+)=(None|\d(?:\.\d)?)", str(error_info.value))
    options = {name: literal_eval(value) for name, value in arguments}
    assert len(generate([build_search(temperature=1)], **options)) == 9


def test_banned_token_stays_banned_after_invalid_values_are_removed():
    search = offlist.CertifiedSearch(lambda _, ids: torch.where(ids == 7, 0, -math.inf), 1)
    with pytest.raises(OfflistError, match="rejected every token that `scores` allows"):
        run_generate(search, bad_words_ids=[[7]], remove_invalid_values=True)


def test_output_scores_hold_total_score_and_output_logits_give_log_probs():
    output = run_generate(
        build_search(), output_scores=True, output_logits=True, return_dict_in_generate=True
    )
    compute_scores = partial(get_tiny_model().compute_transition_scores, output.sequences)
    rewards = REWARD_TABLE[output.sequences[:, 3:-1], output.sequences[:, 4:]]
    log_probs = compute_scores(output.logits, normalize_logits=True)
    torch.testing.assert_close(compute_scores(output.scores), log_probs + 5 * rewards)
