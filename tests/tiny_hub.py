"""A Hugging Face cache with a tiny random model for each role of the study `guided`."""

import math
import re
import string
from collections import Counter

import tokenizers
import torch
import transformers as hf

from offlist.data.readers import read_corpus
from offlist.studies.guided.design import SENTIMENT_LABELS

REVISION = "0" * 40
ROLES = ("decoder", "topic", "sentiment", "topic_judge", "goal_judge", "fluency_judge")
ROLES += ("expert", "amateur")
MODELS = {role: f"tiny/{role}@{REVISION}" for role in ROLES}
BERT_OPTIONS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT_OPTIONS |= {"intermediate_size": 16, "initializer_range": 0.5}


def get_snapshot_path(cache_directory, role):
    return cache_directory / f"models--tiny--{role}/snapshots/{REVISION}"


def _train_byte_level_tokenizer(texts, vocab_size):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size, special_tokens=["<end>"], show_progress=False)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, eos_token="<end>")


def _build_uncased_tokenizer(texts):
    """Use the most frequent words, since WordPiece training gives another vocabulary each time."""
    word_counts = Counter(re.findall("[a-z]{2,}", " ".join(texts).lower()))
    characters = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *SENTIMENT_LABELS, *characters]
    tokens += [f"##{character}" for character in characters]
    tokens += [word for word, _ in word_counts.most_common(550)]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary, lowercase=True)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, pad_token="[PAD]")


def _build_gpt2(tokenizer, vocab_padding=0, weight_std=0.5):
    size_options = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": weight_std}
    vocab_options = {
        "vocab_size": len(tokenizer) + vocab_padding,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return hf.GPT2LMHeadModel(hf.GPT2Config(**vocab_options, **size_options)), tokenizer


def _build_topic_encoder(vocab_size):
    """Small weights and large embeddings let a single token move a text's embedding."""
    config = hf.BertConfig(vocab_size=vocab_size, **BERT_OPTIONS | {"initializer_range": 0.05})
    encoder = hf.BertModel(config)
    torch.nn.init.normal_(encoder.get_input_embeddings().weight)
    return encoder


@torch.no_grad()
def _build_topic_judge(tokenizer, texts):
    """Shift the entailment logit, so that about half of all short texts pass a threshold of 0.9."""
    labels = dict(enumerate(["entailment", "neutral", "contradiction"]))
    config = hf.BertConfig(vocab_size=len(tokenizer), id2label=labels, **BERT_OPTIONS)
    judge = hf.BertForSequenceClassification(config).eval()
    pairs = [(text[500:550], "This text is about food.") for text in texts]
    logits = judge(**tokenizer(pairs, padding=True, return_tensors="pt")).logits
    judge.classifier.bias[0] += math.log(0.9 / 0.1) - (logits[:, 0] - logits[:, 2]).median()
    return judge


def populate_hub_cache(cache_directory):
    torch.manual_seed(0)
    texts = read_corpus(None).documents[::20]
    decoder_tokenizer = _train_byte_level_tokenizer(texts, 1200)
    small_tokenizer = _train_byte_level_tokenizer(texts, 400)
    uncased_tokenizer = _build_uncased_tokenizer(texts)
    bert_config = hf.BertConfig(
        vocab_size=len(uncased_tokenizer), id2label={0: "POSITIVE", 1: "NEGATIVE"}, **BERT_OPTIONS
    )
    size_options = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    t5_config = hf.T5Config(
        vocab_size=len(uncased_tokenizer), decoder_start_token_id=0, **size_options
    )
    components_by_role = {
        # Its distribution is flat enough for the rewards to overrule it, often from off the list.
        "decoder": _build_gpt2(decoder_tokenizer, vocab_padding=5, weight_std=0.1),
        "topic": (_build_topic_encoder(len(uncased_tokenizer)), uncased_tokenizer),
        "sentiment": (hf.BertForSequenceClassification(bert_config), uncased_tokenizer),
        "topic_judge": (_build_topic_judge(uncased_tokenizer, texts), uncased_tokenizer),
        "goal_judge": (hf.T5ForConditionalGeneration(t5_config), uncased_tokenizer),
        **{role: _build_gpt2(small_tokenizer) for role in ("fluency_judge", "expert", "amateur")},
    }
    for role, components in components_by_role.items():
        for component in components:
            component.save_pretrained(get_snapshot_path(cache_directory, role))
