"""Training, scans, probes and searches on a GPU, compared with the same code on the CPU."""

import copy
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import yaml
from helpers import TINY_CONFIG, generate_documents
from scipy import stats
from tiny_chat import TEXT_PROMPTS, OffsetReward, build_model, build_tokenizer
from tiny_decoder import MAX_NEW_TOKENS, PROMPTS, REWARD_TABLE, VOCAB_SIZE, get_tiny_model
from tokenizers import Tokenizer

import offlist
from offlist.cli import main
from offlist.data.positions import sample_positions
from offlist.decoders.models import TanhGelu, load_model
from offlist.model.energy import open_model
from offlist.model.network import load_network
from offlist.model.prediction import predict_next_states
from offlist.model.scan import scan_positions
from offlist.pipeline.config.loading import load_config
from offlist.pipeline.config.penalty_signatures import list_penalties
from offlist.plumbing.device import select_device
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.store import load_arrays
from offlist.processors.device_operations import sample_gumbel_noise, select_top_tokens
from offlist.search.certified import certified_search
from offlist.studies.landscape.measure import tabulate_landscape
from offlist.studies.repair.run_searches import repair_model
from offlist.training.evaluate import evaluate_network
from offlist.training.loop import train_model
from offlist.training.sampled_softmax import compute_unigram_probs
from offlist.training.trainer import Trainer

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device"),
    pytest.mark.filterwarnings("error:.*deterministic"),
]

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
DEVICES = (CPU, CUDA)
ARMS = list(load_config(TINY_CONFIG).arms)


@pytest.fixture(autouse=True)
def configure_cuda():
    """Apply a job's global torch settings for one test."""
    previous_mode = torch.get_deterministic_debug_mode()
    assert select_device("auto", 1) == CUDA
    yield
    torch.set_deterministic_debug_mode(previous_mode)


@pytest.fixture(scope="module")
def model_path(config, tokens_file, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "baseline-seed0.safetensors"
    train_model(config.build_run_configs()[path.stem], tokens_file, CPU, path)
    return path


@pytest.fixture
def pretrained_directory(tokens, tmp_path):
    """A directory with the random models gpt2 and llama, both with tied embeddings."""
    torch.manual_seed(0)
    llama_config = transformers.LlamaConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        tie_word_embeddings=True,
    )
    models = {"gpt2": get_tiny_model(), "llama": transformers.LlamaForCausalLM(llama_config)}
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
        backend = Tokenizer.from_str(tokens.tokenizer_json)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
        tokenizer.save_pretrained(tmp_path / name)
    return tmp_path


def build_run_config(arm, model=None, **train):
    overrides = {
        "model": TINY_CONFIG["model"] | (model or {}),
        "train": TINY_CONFIG["train"] | train,
    }
    return load_config(TINY_CONFIG | overrides).build_run_configs()[f"{arm}-seed0"]


def assert_arrays_close(actual, expected):
    """Assert that float arrays are close and integer arrays are equal."""
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        tolerance = 1e-4 if values.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], values, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("method", ["encode_states", "encode_last_state"])
def test_fused_attention_matches_cpu(network, rng, method):
    token_ids = torch.from_numpy(rng.integers(VOCAB_SIZE, size=(3, network.config.context)))
    actual = getattr(copy.deepcopy(network).to(CUDA), method)(token_ids.to(CUDA))
    torch.testing.assert_close(
        actual.cpu(), getattr(network, method)(token_ids), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("name", list_penalties())
def test_penalty_and_gradient_match_cpu_for_the_same_draws(network, tokens, name):
    token_ids = torch.from_numpy(tokens.splits["validation"].sample_disjoint_batches(1, 4, 8)[0])
    frequencies = torch.from_numpy(compute_unigram_probs(tokens.token_counts))
    penalty = import_module(f"offlist.penalties.{name}").penalty
    results = []
    for device in DEVICES:
        model = copy.deepcopy(network).requires_grad_().to(device)
        batch = replace(predict_next_states(model, token_ids.to(device)), unigram=frequencies)
        value = penalty(batch, torch.Generator().manual_seed(0))
        (gradient,) = torch.autograd.grad(value, model.encoder.to_state.weight)
        results.append((value.item(), gradient.cpu()))
    (expected, expected_gradient), (actual, actual_gradient) = results
    # word_ranking computes its negatives in bfloat16 where the device supports it.
    tolerance = 5e-2 if name == "word_ranking" else 1e-3
    assert actual == pytest.approx(expected, rel=tolerance)
    assert (actual_gradient - expected_gradient).norm() < tolerance * expected_gradient.norm()


def test_float32_training_steps_match_cpu(tokens, monkeypatch):
    monkeypatch.setattr("offlist.training.trainer.has_native_bf16", lambda device: False)
    trainers = [Trainer(build_run_config("likelihood"), tokens, device) for device in DEVICES]
    expected, actual = (
        [trainer.step(step).item() for step in range(1, 13)] for trainer in trainers
    )
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("arm", ARMS)
def test_training_reaches_the_cpu_cross_entropy(arm, tokens_file, tmp_path):
    run_config = build_run_config(arm, steps=120, batch_size=16, evaluations=12)
    histories = []
    for device in DEVICES:
        path = tmp_path / f"{device}.safetensors"
        train_model(run_config, tokens_file, device, path)
        header = load_network(path, CPU)[1]
        histories.append([entry["cross_entropy"] for entry in header["history"]])
    expected, actual = histories
    assert header["processor"] == torch.cuda.get_device_name()
    assert actual[-1] - actual[0] == pytest.approx(expected[-1] - expected[0], rel=0.25)
    assert actual[-1] == pytest.approx(expected[-1], rel=0.03)


@pytest.mark.parametrize("arm", ARMS)
def test_resumed_training_is_bitwise_identical(arm, tokens_file, tmp_path, monkeypatch):
    # The context spans several key blocks, whose gradients fused attention may sum in any order.
    run_config = build_run_config(
        arm, {"width": 64, "context": 384}, batch_size=2, validation_batches=1
    )
    expected_path, resumed_path = (tmp_path / name / "key/model.safetensors" for name in "ab")
    train_model(run_config, tokens_file, CUDA, expected_path)
    original_step, executed_steps = Trainer.step, []

    def interrupt_once(trainer, step):
        executed_steps.append(step)
        if len(executed_steps) == 7:
            raise KeyboardInterrupt
        return original_step(trainer, step)

    monkeypatch.setattr(Trainer, "step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train_model(run_config, tokens_file, CUDA, resumed_path)
    train_model(run_config, tokens_file, CUDA, resumed_path)
    assert executed_steps == [*range(1, 8), *range(5, 13)]
    assert resumed_path.read_bytes() == expected_path.read_bytes()


def test_training_step_does_not_synchronize(tokens):
    trainer = Trainer(build_run_config("regularized"), tokens, CUDA)
    trainer.step(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.step(2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.is_cuda and loss.isfinite()


def test_divergence_error_names_the_first_non_finite_step(tokens_file, tmp_path, monkeypatch):
    def return_loss(trainer, step):
        return torch.tensor(torch.nan if step >= 31 else 1.0, device=CUDA)

    monkeypatch.setattr(Trainer, "step", return_loss)
    run_config = build_run_config("baseline", steps=100, evaluations=1)
    with pytest.raises(OfflistError, match=r"step 31\b"):
        train_model(run_config, tokens_file, CUDA, tmp_path / "model.safetensors")


def test_user_penalty_runs_on_the_training_device(tokens, monkeypatch):
    def compute_penalty(batch, generator):
        states = batch.states.flatten(0, 1)
        default_noise = torch.randn(states.shape, generator=generator)
        device_noise = torch.empty_like(states).normal_(generator=generator)
        token_ids = torch.multinomial(batch.unigram, 4, generator=generator)
        covariance_error = states.T.cov() - torch.eye(states.shape[1])
        return (
            (states * (default_noise + device_noise)).mean()
            + batch.network.embedding(token_ids).square().mean()
            + covariance_error.square().mean()
        )

    module = SimpleNamespace(penalty=compute_penalty)
    monkeypatch.setitem(sys.modules, "offlist.penalties.custom", module)
    baseline = build_run_config("baseline")
    custom = baseline.model_copy(update={"penalty": "custom", "penalty_weight": 1})
    first, repeated, unpenalized = (
        Trainer(run_config, tokens, CUDA).step(1).item()
        for run_config in (custom, custom, baseline)
    )
    assert first == repeated != unpenalized


def test_evaluation_matches_cpu(network, tokens):
    batches = torch.from_numpy(tokens.splits["validation"].sample_disjoint_batches(3, 4, 9))
    actual = evaluate_network(copy.deepcopy(network).to(CUDA), batches.to(CUDA), 1)
    assert actual == pytest.approx(evaluate_network(network, batches, 1), rel=1e-3)


def test_scan_matches_cpu(config, tokens, model_path):
    positions = sample_positions(
        tokens.splits["test"], config.search.positions, config.model.context
    )
    expected, actual = (
        scan_positions(
            open_model(model_path, device)[0], positions, config.search, tokens.token_counts
        )
        for device in DEVICES
    )
    # Rounding may swap nearly tied actions deep in a ranking.
    for name in [name for name in expected if name.endswith(("head_actions", "rank"))]:
        assert np.mean(actual.pop(name) == expected.pop(name)) >= 0.9, name
    assert_arrays_close(actual, expected)


def test_landscape_probes_match_cpu(config, tokens_file, model_path):
    expected, actual = (
        tabulate_landscape(tokens_file, [model_path], config.landscape, device=device.type)
        for device in DEVICES
    )
    for name, rows in expected.items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(actual[name]), pd.DataFrame(rows), rtol=1e-3, atol=1e-3
        )


def test_repair_matches_cpu(config, tokens_file, model_path, tmp_path):
    settings = {name: config.search.settings[name] for name in ("default", "steered")}
    results = []
    for device in DEVICES:
        path = tmp_path / f"{device}.safetensors"
        repair_model(
            tokens_file, model_path, path, 20, config.repair, settings, settings, device=device.type
        )
        results.append(load_arrays(path)[0])
    expected, actual = results
    # Rounding may swap nearly tied actions within a list.
    for name in [name for name in expected if name.endswith("_list")]:
        assert np.mean(actual.pop(name) == expected.pop(name)) >= 0.9, name
    assert_arrays_close(actual, expected)


def test_library_functions_accept_cuda_tensors():
    scores, energy = REWARD_TABLE[:8].log_softmax(1), REWARD_TABLE[8:16]
    cuda_scores, cuda_energy = scores.to(CUDA), energy.to(CUDA)
    pd.testing.assert_frame_equal(
        offlist.audit(cuda_scores, cuda_energy).positions, offlist.audit(scores, energy).positions
    )

    def get_distances(actions):
        assert actions.is_cuda
        return {"world": cuda_energy[0, actions]}

    result = certified_search(-cuda_scores[0], get_distances, {"policy": 1, "world": 1})
    assert result.minimum == (energy[0] - scores[0]).argmin()


def build_processor(kind, device):
    table = REWARD_TABLE.to(device)

    def compute_reward(context, candidates):
        assert context.device == candidates.device == table.device
        return table[context[-1] if len(context) else 0, candidates]

    def compute_batched_reward(input_ids, rows, candidates):
        return table[input_ids[rows, -1], candidates]

    if kind == "probe":
        return offlist.Probe(lambda input_ids, scores: scores + 6 * table[input_ids[:, -1]])
    if kind == "certified":
        return offlist.CertifiedSearch(compute_reward, 6)
    if kind == "sampled":
        generator = torch.Generator().manual_seed(0)
        return offlist.CertifiedSearch(
            compute_batched_reward, 6, top_k=20, temperature=1, generator=generator, batched=True
        )
    guess = offlist.score_alone(compute_reward, VOCAB_SIZE)
    return offlist.AwareSearch(compute_reward, 6, torch.from_numpy(guess).to(device))


def generate_tokens(processor, device, dtype=torch.float32, **options):
    model, prompts = copy.deepcopy(get_tiny_model()).to(device, dtype), PROMPTS.to(device)
    options |= {"attention_mask": prompts > 0, "max_new_tokens": MAX_NEW_TOKENS, "pad_token_id": 0}
    return model.generate(prompts, logits_processor=[processor], **options).cpu()


@pytest.mark.parametrize("kind", ["probe", "certified", "sampled", "aware"])
def test_logits_processor_matches_cpu(kind):
    # One row ends early, so that the mask of finished rows is exercised.
    eos_token_id = int(generate_tokens(build_processor(kind, CPU), CPU)[1, 6])
    cpu_processor, cuda_processor = (build_processor(kind, device) for device in DEVICES)
    cpu_processor.head_size = cuda_processor.head_size = 4  # so that the tail has minima
    expected = generate_tokens(cpu_processor, CPU, eos_token_id=eos_token_id)
    assert torch.equal(generate_tokens(cuda_processor, CUDA, eos_token_id=eos_token_id), expected)
    actual_positions = cuda_processor.audit([1, 4]).positions
    assert len(actual_positions) < len(PROMPTS) * MAX_NEW_TOKENS
    pd.testing.assert_frame_equal(
        actual_positions, cpu_processor.audit([1, 4]).positions, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_certified_search_matches_brute_force_in_half_precision(dtype):
    actual, expected = (
        generate_tokens(build_processor(kind, CUDA), CUDA, dtype) for kind in ("certified", "probe")
    )
    assert torch.equal(actual, expected)


def test_processor_ranking_breaks_ties_by_token_id():
    scores = (4 * REWARD_TABLE[:3]).round().log()
    token_ids, _ = select_top_tokens(scores.to(CUDA), 390)
    np.testing.assert_array_equal(token_ids, scores.argsort(descending=True, stable=True)[:, :390])


def test_sampling_noise_on_cuda_follows_gumbel_distribution():
    noise = sample_gumbel_noise((100_000,), torch.Generator().manual_seed(0), CUDA)
    assert noise.is_cuda and stats.kstest(noise.cpu(), "gumbel_r").pvalue > 0.001


def test_sampling_is_reproducible_with_a_cuda_generator():
    def sample_tokens(seed):
        search = build_processor("sampled", CUDA)
        search.generator, search.top_k = torch.Generator(CUDA).manual_seed(seed), None
        return generate_tokens(search, CUDA).tolist()

    assert sample_tokens(0) == sample_tokens(0) != sample_tokens(1)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_loaded_model_keeps_tied_embeddings_and_native_layers(pretrained_directory, name):
    model = load_model(str(pretrained_directory / name), CUDA)
    input_weight = model.get_input_embeddings().weight
    assert input_weight.is_cuda and not input_weight.requires_grad
    assert model.get_output_embeddings().weight.data_ptr() == input_weight.data_ptr()
    assert not any(isinstance(module, TanhGelu) for module in model.modules())


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "gpt2", "energy": "contrastive_search"},
        {"model": "llama", "energy": "contrastive_search"},
        {"model": "gpt2", "energy": "contrastive_decoding", "amateur": "llama"},
    ],
)
def test_audit_model_matches_cpu(pretrained_directory, settings, monkeypatch):
    monkeypatch.chdir(pretrained_directory)
    (pretrained_directory / "corpus.txt").write_text("\n".join(generate_documents()))
    tables = []
    for device in DEVICES:
        options = {"corpus": "corpus.txt", "positions": 6, "context": 8, "device": device.type}
        config_path = pretrained_directory / f"{device}.yaml"
        config_path.write_text(yaml.safe_dump(settings | options))
        assert main(["audit-model", str(config_path)]) == 0
        tables.append(pd.read_csv(f"runs/{device}/positions.csv", keep_default_na=False))
    expected, actual = tables
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=1e-3)


def test_compare_searches_matches_cpu():
    reward, tables = OffsetReward([0, 50, 100, 150, 200]), []
    searches = {
        "unguided": None,
        "prompted": offlist.Prompted("w50", offlist.CertifiedSearch(reward, 10)),
    }
    for device in DEVICES:
        model = build_model(eos_token_id=list(range(0, VOCAB_SIZE, 3))).to(device)
        result = offlist.compare_searches(model, build_tokenizer(), TEXT_PROMPTS, reward, searches)
        tables.append(result.texts.drop(columns="seconds"))
    expected, actual = tables
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)
