"""The models and prompts for timing the searches: pretrained on a CPU, random on a GPU."""

import re
import sys
from functools import cache
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers as hf
from torch import Tensor, nn

from benchmarks.workload import Workload
from offlist.data.readers import read_corpus
from offlist.decoders.models import load_model, load_tokenizer
from offlist.pipeline.config.loading import load_config
from offlist.studies.guided.hub import download_snapshot

CPU = torch.device("cpu")
# The searches' constants were tuned on prompts of seeds 100 and up, as the reward head is fitted.
PROMPT_SEED, HEAD_SEED = 0, 100
SHORT_PROMPT_LENGTH = 8
# Those of Qwen2.5-1.5B.
GPU_MODEL_SIZES = {
    "vocab_size": 151_936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
}


@cache
def read_corpus_text() -> str:
    """Return the default corpus as one text."""
    return "\n".join(read_corpus(None).documents)


def load_role(
    workload: Workload, role: str, auto_class: Any = hf.AutoModelForCausalLM
) -> tuple[Any, Any]:
    """Return the model of `role` in the config's `guided.models` on the CPU, and its tokenizer."""
    models = load_config(workload.config_overrides).guided.models
    directory = workload.local_models.get(role) or download_snapshot(getattr(models, role))
    return load_model(directory, CPU, auto_class), load_tokenizer(directory)


class Decoder:
    """A language model that generates `step_count` tokens, whatever they are."""

    def __init__(self, model: Any, tokenizer: Any, workload: Workload) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self.step_count = workload.select_size(20, tiny=3)
        model.generation_config = hf.GenerationConfig(pad_token_id=0)

    def generate_tokens(self, prompt_ids: Tensor, *processors: Any, **options: Any) -> Tensor:
        """Continue `prompt_ids` [batch_size, length] with a fixed seed; return ids on the CPU."""
        torch.manual_seed(0)
        prompt_ids = prompt_ids.to(self.model.device)
        return self.model.generate(
            prompt_ids,
            attention_mask=torch.ones_like(prompt_ids),
            logits_processor=list(processors),
            **{"max_new_tokens": self.step_count} | options,
        ).cpu()

    def sample_prompts(self, count: int, length: int, seed: int = PROMPT_SEED) -> Tensor:
        """Return [count, length] token ids of the default corpus, each from a sentence's start."""
        text = read_corpus_text()
        starts = [match.start() for match in re.finditer(r"(?<=\. )[A-Z][a-z]+ ", text[:-10_000])]
        passages = [
            " ".join(text[start : start + 10_000].split()[:length])
            for start in np.random.default_rng(seed).choice(starts, count, replace=False)
        ]
        return torch.tensor([ids[:length] for ids in self.tokenizer(passages)["input_ids"]])


@torch.no_grad()
def fit_reward_models(decoder: Decoder, workload: Workload) -> dict[str, Any]:
    """Return reward models by `transform`: a copy of the decoder's layers with a linear head.

    Each head is a ridge regression on the sentiment classifier's outputs for prefixes of sampled
    texts: on the probability for "clamp", as RAD's squared loss is, and else on the log-odds.
    """
    classifier, tokenizer = load_role(workload, "sentiment", hf.AutoModelForSequenceClassification)
    base_model = load_role(workload, "expert")[0].base_model
    prompt_ids = decoder.sample_prompts(
        workload.select_size(160, tiny=10), SHORT_PROMPT_LENGTH, HEAD_SEED
    )
    token_ids = decoder.generate_tokens(prompt_ids, do_sample=True, top_k=20)
    lengths = list(range(token_ids.shape[1], SHORT_PROMPT_LENGTH - 1, -4))
    states = base_model(token_ids).last_hidden_state[:, [length - 1 for length in lengths]].double()
    positive_index = {name: index for index, name in classifier.config.id2label.items()}["POSITIVE"]
    logits = [
        classifier(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        for texts in (decoder.tokenizer.batch_decode(token_ids[:, :length]) for length in lengths)
    ]
    label_logits = torch.stack(logits, 1).double()
    log_odds = label_logits[..., positive_index] - label_logits[..., 1 - positive_index]
    log_odds_model = _attach_head(base_model, states, log_odds)
    return {
        "clamp": _attach_head(base_model, states, log_odds.sigmoid()),
        "probability": log_odds_model,
        "logit": log_odds_model,
    }


def _attach_head(base_model: Any, states: Tensor, targets: Tensor) -> Any:
    """Fit a head to four fifths of the texts, and print its correlation on the others."""
    held_out_count = len(states) // 5
    weight, bias = _fit_ridge(states[held_out_count:], targets[held_out_count:])
    held_out = torch.stack([states @ weight + bias, targets])[:, :held_out_count].flatten(1)
    print(f"A head's held-out correlation is {held_out.corrcoef()[0, 1]:.2f}.", file=sys.stderr)
    base_model.config.num_labels = 1
    with torch.device("meta"):
        model = hf.AutoModelForSequenceClassification.from_config(base_model.config)
    setattr(model, model.base_model_prefix, base_model)
    model.score = nn.Linear(len(weight), 1)
    model.score.load_state_dict({"weight": weight[None], "bias": bias[None]})
    return model.eval()


def _fit_ridge(states: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weight and bias, with a penalty of the feature count on standardized features."""
    states, targets = states.flatten(0, 1), targets.flatten()
    std, mean = torch.std_mean(states, 0)
    features, feature_count = (states - mean) / std, len(mean)
    gram = features.T @ features + feature_count * torch.eye(feature_count)
    weight = torch.linalg.solve(gram, features.T @ targets) / std
    return weight, targets.mean() - mean @ weight


def build_random_models(workload: Workload, device: torch.device) -> tuple[Decoder, Any]:
    """Return a decoder and a reward model with random bfloat16 weights, without a download."""
    tiny_sizes = {"vocab_size": 300, "hidden_size": 24, "intermediate_size": 8}
    sizes = GPU_MODEL_SIZES | workload.select_size({}, tiny=tiny_sizes | {"num_hidden_layers": 1})
    config = hf.Qwen2Config(**sizes, tie_word_embeddings=True, num_labels=1)
    torch.manual_seed(0)
    with device:
        model, reward_model = (
            auto_class.from_config(config, dtype=torch.bfloat16)
            for auto_class in (hf.AutoModelForCausalLM, hf.AutoModelForSequenceClassification)
        )
    words = [*read_corpus_text().split(), *map("<{}>".format, range(config.vocab_size))]
    vocab = dict(zip(dict.fromkeys(["<unknown>", *words]), range(config.vocab_size), strict=False))
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab, "<unknown>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend)
    return Decoder(model, tokenizer, workload), reward_model.eval()
