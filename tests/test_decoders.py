"""`offlist audit-model` and its energies, on tiny random models."""

import copy
import csv
import json
import os
import re
import sys
from unittest.mock import Mock

import pandas as pd
import pytest
import torch
import transformers
import yaml
from helpers import ROOT, extract_pdf_text, generate_documents
from safetensors.torch import save_file
from tokenizers import Tokenizer, pre_tokenizers
from torch.nn import functional

from offlist.cli import main
from offlist.decoders import energies, lookahead
from offlist.decoders.config import DecoderConfig
from offlist.decoders.decoder import Decoder
from offlist.decoders.models import compute_next_log_probs, install_fast_layers, load_model
from offlist.decoders.texts import decode_tokens, sample_passages
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import FORMULA_PATTERN

pytestmark = pytest.mark.slow

COMMON_MODEL_OPTIONS = {
    "vocab_size": 400,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "initializer_range": 0.2,
}
ARCHITECTURES = {
    "gpt2": transformers.GPT2Config(
        n_embd=16, n_layer=2, n_head=2, n_positions=32, **COMMON_MODEL_OPTIONS
    ),
    "llama": transformers.LlamaConfig(
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        **COMMON_MODEL_OPTIONS,
    ),
}


def build_random_model(config):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_lookahead_energy_matches_full_forward_pass(name):
    reference_model, context = (
        build_random_model(ARCHITECTURES[name]),
        torch.tensor([5, 9, 200, 9, 31]),
    )
    sequences = torch.cat([context.expand(400, -1), torch.arange(400)[:, None]], dim=1)
    output = reference_model(sequences, output_hidden_states=True)
    states, probs = output.hidden_states[-1], output.logits[0, -2].softmax(0)
    cosines = functional.cosine_similarity(states[:, -1:], states[:, :-1], dim=-1)

    fast_model = install_fast_layers(build_random_model(ARCHITECTURES[name]))
    energy = energies.compute_contrastive_search_energy(
        fast_model, context, compute_next_log_probs(fast_model, context, 400), 0.6
    )
    torch.testing.assert_close(energy, 0.6 * cosines.amax(1) - 0.4 * probs)


@torch.no_grad()
def test_lookahead_with_local_attention_is_exact():
    layers = {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 256}
    model = build_random_model(
        transformers.GPTNeoConfig(hidden_size=16, num_heads=2, **layers, **COMMON_MODEL_OPTIONS)
    )
    for context_length, candidate_count in ((64, 150), (300, 30)):
        context, token_ids = torch.arange(context_length), torch.arange(candidate_count)
        expected = model.base_model(
            torch.cat([context.expand(candidate_count, -1), token_ids[:, None]], dim=1)
        )
        states = torch.cat([*lookahead.Lookahead(model, context).states(token_ids)])
        torch.testing.assert_close(states, expected.last_hidden_state[:, -1], atol=1e-4, rtol=1e-4)


@pytest.fixture
def audit_model(tmp_path, tokens, monkeypatch, capsys):
    """A function that runs the command on local models and returns (exit_code, output)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, config in ARCHITECTURES.items():
        build_random_model(config).save_pretrained(name)
        backend = Tokenizer.from_str(tokens.tokenizer_json)
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(name)
    (tmp_path / "text.txt").write_text("\n".join(generate_documents()))

    def run_command(*flags, **settings):
        defaults = {"model": "gpt2", "corpus": "text.txt", "positions": 6, "context": 8}
        defaults = {"model": "gpt2"} if "prompts" in settings else defaults
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(defaults | settings))
        capsys.readouterr()
        return main(["audit-model", "mine.yaml", "--json", *flags]), capsys.readouterr()

    return run_command


def test_scan_resumes_after_interrupt_and_restarts_after_change(audit_model, monkeypatch):
    expected_output = audit_model(energy="contrastive_search", out="uninterrupted")[1].out
    score_position, calls = Decoder.score_position, []

    def score_until_interrupt(self, context, weight, action_count=None):
        calls.append(action_count)
        if calls.count(None) > 4:
            raise KeyboardInterrupt
        return score_position(self, context, weight, action_count)

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "score_position", score_until_interrupt)
        assert audit_model(energy="contrastive_search")[0] == 130
    exit_code, output = audit_model(energy="contrastive_search")
    assert (exit_code, output.out) == (0, expected_output)
    assert "2 of 6 positions" in output.err and re.search(r"\d+:\d\d:\d\d", output.err)
    assert "6 of 6" in audit_model(energy="contrastive_search", alpha=0.5)[1].err


@torch.no_grad()
def test_contrastive_decoding_matches_formula(audit_model):
    expert, amateur = map(build_random_model, ARCHITECTURES.values())
    context = torch.tensor([3, 1, 4])
    log_probs = [model(context[None]).logits[0, -1].log_softmax(0) for model in (expert, amateur)]
    energy = energies.compute_contrastive_decoding_energy(
        expert, context, log_probs[0], amateur, weight=0.7, temperature=0.5
    )
    squared_probs = log_probs[1].exp() ** 2
    expected = -log_probs[0] + 0.7 * (squared_probs / squared_probs.sum()).log()
    torch.testing.assert_close(energy, expected)
    exit_code, output = audit_model(
        energy="contrastive_decoding", amateur="llama", amateur_weight=0
    )
    assert exit_code == 0
    assert json.loads(output.out)["median_rank"] == 0
    position_table = pd.read_csv("runs/mine/positions.csv", keep_default_na=False)
    assert (position_table["minimum_word"] == position_table["first_choice"]).all()


def test_audit_model_rejects_different_vocabularies(audit_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained("llama")
    tokenizer.add_tokens(["extra"])
    tokenizer.save_pretrained("llama")
    exit_code, output = audit_model(energy="contrastive_decoding", amateur="llama")
    assert exit_code == 2
    assert "`model` gpt2" in output.err and "`amateur` llama" in output.err


def test_documented_custom_energy_runs(audit_model, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/decoders.md").read_text(), re.S)
    (tmp_path / "my_energy.py").write_text(example)
    exit_code, output = audit_model(energy="my_energy:energy")
    assert (exit_code, json.loads(output.out)["positions"]) == (0, 6)
    assert "'other'" in audit_model(energy="my_energy:other")[1].err


def test_audit_model_rejects_remote_code_and_pickled_weights(audit_model, tmp_path):
    torch.save(build_random_model(ARCHITECTURES["gpt2"]).state_dict(), "gpt2/pytorch_model.bin")
    (tmp_path / "gpt2/model.safetensors").unlink()
    custom_config = {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.C", "AutoModelForCausalLM": "custom.M"},
    }
    (tmp_path / "llama/config.json").write_text(json.dumps(custom_config))
    (tmp_path / "llama/custom.py").write_text("open('ran', 'w')")
    for model in ARCHITECTURES:
        exit_code, output = audit_model(energy="contrastive_search", model=model)
        assert exit_code == 2
        assert f"Cannot load {model}" in output.err
    assert not (tmp_path / "ran").exists()


def test_passages_match_tokenization_of_whole_document(tokens, tmp_path):
    backend = Tokenizer.from_str(tokens.tokenizer_json)
    # Like Llama's, it prepends a marker to every input.
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    (tmp_path / "a.txt").write_text(text := "\n".join(generate_documents()))
    settings = {"model": "a", "energy": "b:c", "out": "d", "positions": 300}
    passages, document_indices = sample_passages(
        DecoderConfig(corpus=str(tmp_path / "a.txt"), **settings), tokenizer
    )
    encoded_text = "".join(map(chr, backend.encode(text).ids))
    assert all("".join(map(chr, passage)) in encoded_text for passage in passages)
    assert len(document_indices) == 300


@pytest.mark.parametrize("document_count", [1, 3])
def test_positions_are_clustered_by_source_document(tokens, tmp_path, monkeypatch, document_count):
    monkeypatch.setattr("offlist.decoders.texts.MAX_PART_CHARACTERS", 1000)
    tokenizer_backend = Tokenizer.from_str(tokens.tokenizer_json)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer_backend)
    documents = ["\n".join(generate_documents()[index::3]) for index in range(document_count)]
    for index, document in enumerate(documents):
        assert len(document) > 3000
        (tmp_path / f"{index}.txt").write_text(document)
    config = DecoderConfig(model="a", energy="b:c", out="d", corpus=str(tmp_path), context=16)
    passages, document_indices = sample_passages(config, tokenizer)
    assert set(document_indices) == set(range(document_count))
    for passage, index in zip(passages.tolist(), document_indices, strict=True):
        assert tokenizer_backend.decode(passage) in documents[index]


@pytest.fixture
def module_writer(tmp_path):
    """A function that writes modules, which the next command imports as a new process would."""

    def write_modules(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        for name in ("custom_energy", "helper"):
            sys.modules.pop(name, None)

    yield write_modules
    write_modules()


ENERGY_SOURCE = """import torch
def energy(model, context, log_probs, weight=0, offset=0):
    return -log_probs - weight * torch.sin(torch.arange(len(log_probs)) + offset + context[-1])
"""


@pytest.mark.parametrize("follow", [3, "exact"])
def test_prompt_continuations_match_generate(audit_model, module_writer, tmp_path, follow):
    module_writer(custom_energy=ENERGY_SOURCE)
    prompts = ["=1+1 ta", "bud ri ke"]
    (tmp_path / "prompts.txt").write_bytes("\ufeff{} \r\n\r\n{}\r\n".format(*prompts).encode())
    settings = {
        "prompts": "prompts.txt",
        "steps": 5,
        "follow": follow,
        "top_p": [0.9],
        "weights": [0, 9],
    }
    flags = ("--min-coverage", "0.99", *["--report", "report"] * (follow == 3))
    exit_code, output = audit_model(
        *flags, energy="custom_energy:energy", parameters={"offset": 2}, **settings
    )
    unweighted, weighted = json.loads(output.out)["sweep"]
    assert (
        exit_code,
        unweighted["overruled"],
        weighted["weight"],
        weighted["texts_with_a_miss"]["4"],
    ) == (
        1,
        0,
        9,
        1,
    )

    model, tokenizer = (
        build_random_model(ARCHITECTURES["gpt2"]),
        transformers.AutoTokenizer.from_pretrained("gpt2"),
    )

    def apply_energy(context, scores):
        top_k_scores = transformers.TopKLogitsWarper(400 if follow == "exact" else follow)(
            context, scores
        )
        return -sys.modules["custom_energy"].energy(
            model, context[0], top_k_scores[0, : len(tokenizer)], 9, 2
        )[None]

    prompt_ids = tokenizer(prompts[1], return_tensors="pt")["input_ids"]
    sequences = model.generate(
        prompt_ids, logits_processor=[apply_energy], max_new_tokens=5, pad_token_id=0
    )
    rows = [*csv.DictReader((tmp_path / "runs/mine/positions.csv").open())]
    token_ids = sequences[0].tolist()
    expected_steps = [
        (decode_tokens(tokenizer, token_ids[:index]), decode_tokens(tokenizer, [token_ids[index]]))
        for index in range(prompt_ids.shape[1], len(token_ids))
    ]
    # A cell that starts a formula is stored with a leading apostrophe.
    actual_steps = [
        (row["context"], re.sub(f"^'(?={FORMULA_PATTERN})", "", row["chosen_word"]))
        for row in rows
        if (float(row["weight"]), row["prompt"]) == (9, "1")
    ]
    assert actual_steps == expected_steps and len(expected_steps) == 5
    assert rows[0]["context"] == "'=1+1 ta" and len(rows) == 2 * 2 * 5
    assert not any(re.match(r"\s*[-=+@]", cell) for row in rows for cell in row.values())
    if follow == 3:
        text = extract_pdf_text(tmp_path / "report/audit.pdf")
        assert all(
            label in text for label in ("first choices overruled", "Texts with a miss", "=1+1")
        )


@pytest.mark.parametrize("edited_file", ["helper.py", "scale.txt"])
def test_editing_tracked_file_invalidates_cache(audit_model, module_writer, tmp_path, edited_file):
    # The first position, which the runtime estimate scores, reads neither file.
    source = """calls = []
def energy(model, context, log_probs):
    calls.append(context.tolist())
    if calls[-1] == calls[0]:
        return -log_probs
    import helper
    return -log_probs * helper.SCALE * int(open("scale.txt").read())
"""
    module_writer(custom_energy=source, helper="SCALE = +1")
    (tmp_path / "scale.txt").write_text("+1")
    assert audit_model("--min-coverage", "1", energy="custom_energy:energy", depends_on=[])[0] == 0
    module_writer()
    assert "0 of 6" in audit_model(energy="custom_energy:energy", depends_on=[])[1].err
    (tmp_path / edited_file).write_text((tmp_path / edited_file).read_text().replace("+", "-"))
    module_writer()
    assert audit_model("--min-coverage", "1", energy="custom_energy:energy", depends_on=[])[0] == 1


@pytest.mark.parametrize(
    "dependency_settings", [{}, {"depends_on": ["table.safetensors"]}, {"depends_on": ["tables"]}]
)
def test_editing_natively_read_file_never_reuses_stale_results(
    audit_model, module_writer, tmp_path, dependency_settings
):
    # Only the runtime estimate and the first position use row 0.
    source = """from safetensors.torch import load_file
calls = []
def energy(model, context, log_probs):
    calls.append(context.tolist())
    return -log_probs * load_file("table.safetensors")["signs"][int(calls[-1] != calls[0])]
"""
    (tmp_path / "tables").mkdir()
    (tmp_path / "table.safetensors").symlink_to("tables/a.safetensors")
    coverages = []
    for sign in (1, -1, -1):
        save_file({"signs": torch.tensor([1, sign])}, "tables/a.safetensors")
        module_writer(custom_energy=source)
        output = audit_model(energy="custom_energy:energy", **dependency_settings)[1]
        coverages.append(json.loads(output.out)["coverage"][0]["coverage"])
    assert coverages == [1, 1 / 6, 1 / 6]
    assert ("0 of 6" if dependency_settings else "`depends_on`") in output.err


def test_scan_fails_when_declared_dependency_changes(audit_model, module_writer, tmp_path):
    module_writer(
        custom_energy="def energy(model, context, log_probs):\n"
        "    open('a', 'a').write('x')\n"
        "    return -log_probs"
    )
    (tmp_path / "a").touch()
    exit_code, output = audit_model(energy="custom_energy:energy", depends_on=["a"])
    assert exit_code == 2 and "`depends_on`" in output.err


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"energy": "custom_energy:energy", "alpha": 0.3}, "`alpha`"),
        ({"energy": "contrastive_search", "amateur_weight": 2}, "`amateur_weight`"),
        ({"energy": "contrastive_search", "amateur_temperature": 2}, "`amateur_temperature`"),
        ({"energy": "contrastive_search", "parameters": {"a": 1}}, "`parameters`"),
        ({"energy": "contrastive_search", "temperature": 2}, "`temperature`"),
        (
            {"energy": "custom_energy:energy", "prompts": "text.txt", "follow": "sample"},
            "`follow` is 'sample'",
        ),
        ({"energy": "contrastive_search", "steps": 3}, "`steps`"),
        ({"energy": "custom_energy:energy", "parameters": {"unknown": 1}}, "'unknown'"),
        ({"energy": "custom_energy:energy", "parameters": {"offset": "x"}}, "TypeError"),
        ({"energy": "custom_energy:energy", "prompts": "text.txt", "steps": 99}, r"`steps`.* 30\b"),
    ],
)
def test_invalid_setting_exits_with_2_and_names_the_cause(
    audit_model, module_writer, settings, pattern
):
    module_writer(custom_energy=ENERGY_SOURCE)
    exit_code, output = audit_model(**settings)
    assert exit_code == 2 and re.search(pattern, output.err)


def test_audit_model_rejects_checkpoint_without_lm_head(audit_model):
    build_random_model(ARCHITECTURES["llama"]).base_model.save_pretrained("llama")
    exit_code, output = audit_model(energy="contrastive_search", model="llama")
    assert exit_code == 2 and "lm_head.weight" in output.err


def test_audit_model_supports_multimodal_config(audit_model):
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text_config = sizes | COMMON_MODEL_OPTIONS | {"num_key_value_heads": 1, "head_dim": 8}
    vision_config = sizes | {"image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=text_config, vision_config=vision_config, mm_tokens_per_image=4
    )
    build_random_model(config).save_pretrained("llama")
    exit_code, output = audit_model(energy="contrastive_decoding", model="llama", amateur="gpt2")
    assert (exit_code, json.loads(output.out)["positions"]) == (0, 6)


def test_load_model_disables_safetensors_conversion(monkeypatch):
    class FailingLoader:
        def from_pretrained(name, **options):
            raise OSError(f"converter off: {os.getenv('DISABLE_SAFETENSORS_CONVERSION')}")

    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    with pytest.raises(OfflistError, match="converter off: 1"):
        load_model("a", torch.device("cpu"), FailingLoader)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Try setting max_split_size_mb."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
        MemoryError("std::bad_alloc"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_lookahead_failure_keeps_its_cause(audit_model, monkeypatch, error):
    monkeypatch.setattr(lookahead.Lookahead, "_compute_block_states", Mock(side_effect=error))
    exit_code, output = audit_model(energy="contrastive_search")
    assert exit_code == 2 and str(error) in output.err


def test_model_loading_does_not_relabel_out_of_memory():
    loader = Mock(from_pretrained=Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(torch.OutOfMemoryError):
        load_model("a", torch.device("cpu"), loader)


@pytest.mark.parametrize("source", ["import absent_dependency", "int('x')", "None.attribute"])
def test_error_inside_energy_module_keeps_its_traceback(audit_model, module_writer, source):
    module_writer(custom_energy=source)
    exit_code, output = audit_model(energy="custom_energy:energy")
    assert (
        exit_code == 2
        and 'custom_energy.py", line 1' in output.err
        and "`energy`" not in output.err
    )


@pytest.mark.parametrize("energy", ["absent:energy", "absent.inner:energy", ":energy", ".a:b"])
def test_missing_energy_module_names_the_config_key(audit_model, energy):
    exit_code, output = audit_model(energy=energy)
    assert exit_code == 2 and "`energy`" in output.err and "Traceback" not in output.err


@pytest.mark.parametrize("key", ["model", "amateur"])
def test_audit_model_rejects_classifier_with_tied_embeddings(audit_model, key):
    config = copy.deepcopy(ARCHITECTURES["gpt2"])
    transformers.GPT2ForSequenceClassification(config).save_pretrained("llama")
    models = {"model": "gpt2", "amateur": "gpt2", key: "llama"}
    exit_code, output = audit_model(energy="contrastive_decoding", **models)
    assert exit_code == 2 and f"`{key}`" in output.err and "SequenceClassification" in output.err


def test_audit_model_is_invariant_to_logit_offset(audit_model, module_writer, monkeypatch):
    def add_offset(module, inputs, output):
        output.logits += inputs[0].sum() % 64

    def load_offset_model(*arguments):
        model = load_model(*arguments)
        model.register_forward_hook(add_offset)
        return model

    module_writer(custom_energy=ENERGY_SOURCE)
    summaries = []
    for loader in (load_model, load_offset_model):
        monkeypatch.setattr("offlist.decoders.decoder.load_model", loader)
        output = audit_model(energy="custom_energy:energy", parameters={"weight": 2})[1]
        summaries.append(json.loads(output.out))
    for name in ("near_minima", "smallest_k", "overruled"):
        assert summaries[0][name] == summaries[1][name]
