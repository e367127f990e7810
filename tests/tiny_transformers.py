"""Tiny random transformers of several architectures, for testing the reward adapters."""

from functools import cache

import tokenizers
import torch
import transformers

VOCAB_SIZE, MAX_LENGTH = 40, 24
COMMON_OPTIONS = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": MAX_LENGTH,
    "initializer_range": 0.3,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
OPTIONS_BY_ARCHITECTURE = {
    "gpt2": {},
    "llama": {"num_key_value_heads": 2},
    "bert": {"pad_token_id": 0},
    "convbert": {"pad_token_id": 0, "embedding_size": 16},
    "mistral": {"num_key_value_heads": 2, "sliding_window": 6},
    "bloom": {},  # ALiBi
    "gemma2": {"num_key_value_heads": 2, "head_dim": 4},  # soft-capped attention logits
    "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
    "rwkv": {},  # recurrent
}


@cache
def get_tiny_transformer(architecture, auto_class=transformers.AutoModel, **options):
    """Return a shared model in eval mode. Copy it before changing it."""
    options = COMMON_OPTIONS | OPTIONS_BY_ARCHITECTURE[architecture] | options
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **options)
    return auto_class.from_config(config).eval()


@cache
def get_word_tokenizer(name="decoder", vocab_size=VOCAB_SIZE):
    """Return a tokenizer of the words w3, w4 and so on. "decoder" adds no special tokens.

    "bos" has the same ids and adds a BOS token. "encoder" has other ids, wraps a text in two
    special tokens, and splits every fourth word in two.
    """
    words = [f"w{index}" for index in range(3, vocab_size)]
    if name == "encoder":
        words = [word for word in reversed(words) if int(word[1:]) % 4]
        words += ["w", "w1", "w2", *(f"##{digit}" for digit in "02468")]
    vocab = {token: index for index, token in enumerate(["<end>", "<start>", "<sep>", *words])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="<sep>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if template := {"bos": "<start> $A", "encoder": "<start> $A <sep>"}.get(name):
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            template, special_tokens=[("<start>", 1), ("<sep>", 2)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<end>",
        pad_token="<end>",
        padding_side="left",
        truncation_side="left",
    )
