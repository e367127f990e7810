"""Audits of batches of texts: padding, and intervals that are clustered by text."""

import json

import numpy as np
import pytest
import torch
from helpers import extract_pdf_text
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.figure import Figure
from safetensors.torch import save_file

import offlist
from offlist.cli import main
from offlist.plumbing.errors import OfflistError

OPTIONS = {"list_sizes": [1, 4], "top_p": [0.9], "min_p": [0.1], "mass": True}


def assert_same_audit(actual, expected):
    assert actual.positions.equals(expected.positions)
    assert str(actual) == str(expected)
    np.testing.assert_allclose(actual.coverage, expected.coverage)


@settings(max_examples=20)
@given(arrays(bool, (4, 5)).filter(np.any), st.sampled_from([0, np.nan, -np.inf]))
def test_masked_audit_equals_audit_of_real_positions(mask, padding_value):
    scores, energy = np.random.default_rng(0).normal(size=(2, 4, 5, 12))
    text_indices = np.indices(mask.shape)[0]
    expected = offlist.audit(scores[mask], energy[mask], documents=text_indices[mask], **OPTIONS)
    scores[~mask] = energy[~mask] = padding_value
    tensors = [torch.from_numpy(array) for array in (scores, energy, mask.astype(np.int64))]
    halves = [(scores[rows], energy[rows], mask[rows]) for rows in (slice(1), slice(1, 4))]
    flat = scores.reshape(-1, 12), energy.reshape(-1, 12)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("offlist.auditing.inputs.VALUES_PER_BATCH", 2 * 5 * 12)
        patch.setattr("offlist.auditing.arrays.VALUES_PER_BLOCK", 3 * 12)
        results = [
            offlist.audit(*tensors[:2], attention_mask=tensors[2], **OPTIONS),
            offlist.audit(scores, energy, attention_mask=mask, documents=list("abcd"), **OPTIONS),
            offlist.audit(scores, energy, attention_mask=mask, documents=text_indices, **OPTIONS),
            offlist.audit(
                *flat, attention_mask=mask.ravel(), documents=text_indices.ravel(), **OPTIONS
            ),
            offlist.audit_batches(halves, **OPTIONS),
            offlist.audit_batches([half[:2] for half in halves], attention_mask=mask, **OPTIONS),
        ]
    for result in results:
        assert_same_audit(result, expected)


def test_stream_may_mix_masked_and_unmasked_batches_of_different_lengths(rng):
    short_batch, long_batch = rng.normal(size=(2, 2, 2, 9)), rng.normal(size=(2, 2, 3, 9))
    result = offlist.audit_batches([short_batch, (*long_batch, [[0, 0, 1], [1, 1, 1]])])
    assert result.documents.tolist() == [0, 0, 1, 1, 2, 3, 3, 3]


@pytest.mark.parametrize("file_name", ["masked.npz", "masked.safetensors"])
def test_command_obeys_mask_and_rejects_zero_padding(tmp_path, rng, monkeypatch, capsys, file_name):
    monkeypatch.setattr("offlist.auditing.array_files.VALUES_PER_BATCH", 1)
    mask = np.arange(40) < np.array([3, 9, 5, 7])[:, None]
    scores, energy = rng.normal(size=(2, 4, 40, 400)) * mask[..., None]
    contents = {"scores": scores, "energy": energy, "attention_mask": mask}
    np.savez(tmp_path / "masked.npz", **contents)
    tensors = {name: torch.tensor(array) for name, array in contents.items()}
    save_file(tensors, tmp_path / "masked.safetensors")
    assert main(["audit", str(tmp_path / file_name), "--json", "--min-coverage", "0.8"]) == 1
    summary = json.loads(capsys.readouterr().out)
    assert (summary["positions"], summary["texts"]) == (24, 4)
    expected = offlist.audit(scores[mask], energy[mask]).coverage_at(8).value
    assert summary["coverage"][0]["coverage"] == expected

    np.savez(tmp_path / "unmasked.npz", scores=scores, energy=energy)
    assert main(["audit", str(tmp_path / "unmasked.npz"), "--min-coverage", "0.8"]) == 2
    assert "`attention_mask`" in capsys.readouterr().err


def test_only_position_that_is_zero_in_both_arrays_needs_a_mask():
    scores, energy = [[0, 0], [0, 1], [0, 0]], [[0, 1], [0, 0], [0, 0]]
    assert len(offlist.audit(scores[:2], energy[:2]).positions) == 2
    assert len(offlist.audit(scores, energy, attention_mask=[1, 1, 1]).positions) == 3
    with pytest.raises(OfflistError, match=r"position 2.*`attention_mask`"):
        offlist.audit(scores, energy)


@pytest.mark.parametrize(
    "mask",
    [
        np.ones((3, 2)),
        np.ones((1, 3)),
        np.ones((4, 3)),
        np.ones((2, 3, 4)),
        np.zeros((2, 3)),
        [[0, 0, -np.inf]] * 2,
        [[1, 1, 0.5]] * 2,
        [["1", "1", "0"]] * 2,
        True,
    ],
)
def test_invalid_mask_is_rejected(mask):
    scores = np.ones((2, 3, 4))
    with pytest.raises(OfflistError, match="`attention_mask`"):
        offlist.audit(scores, scores, attention_mask=mask)
    with pytest.raises(OfflistError, match="`attention_mask`"):
        offlist.audit_batches([(scores, scores)], attention_mask=mask)


def test_mask_given_twice_is_rejected():
    with pytest.raises(OfflistError, match="`attention_mask`"):
        offlist.audit_batches([([[1]], [[1]], [1])], attention_mask=[1])


def test_error_gives_position_index_in_padded_input():
    with pytest.raises(OfflistError, match="position 2, `energy`"):
        offlist.audit([[1], [1], [1]], [[np.nan], [1], [np.nan]], attention_mask=[0, 1, 1])


@given(arrays(np.int16, (3, 5, 1)))
def test_audit_is_invariant_to_per_position_score_offset(offsets):
    rng = np.random.default_rng(0)
    scores, energy = rng.integers(-64, 64, (3, 5, 12)) / 16, rng.normal(size=(3, 5, 12))
    expected = offlist.audit(scores, energy, **OPTIONS)
    assert_same_audit(offlist.audit(scores + offsets, energy, **OPTIONS), expected)


@pytest.mark.parametrize("text_count", [2, 4, 8, 32])
@pytest.mark.parametrize("beta_parameters", [(2, 2), (8, 2)])
def test_interval_covers_true_rate_when_hit_rates_differ_by_text(text_count, beta_parameters):
    rng, trial_count, covered_count = np.random.default_rng(0), 1000, 0
    true_rate = beta_parameters[0] / sum(beta_parameters)
    scores = np.broadcast_to([1.0, 0.0], (text_count, 100, 2))
    for _ in range(trial_count):
        is_hit = rng.random((text_count, 100)) < rng.beta(*beta_parameters, (text_count, 1))
        estimate = offlist.audit(scores, np.stack([~is_hit, is_hit], -1)).coverage_at(1)
        covered_count += estimate.low <= true_rate <= estimate.high
    assert covered_count / trial_count >= 0.92


@pytest.mark.parametrize("text_count", [1, 2])
@pytest.mark.slow
def test_interval_is_shown_only_from_two_texts(tmp_path, rng, text_count):
    mask = np.broadcast_to(np.arange(3)[:, None] < text_count, (3, 50))
    result = offlist.audit(*rng.normal(size=(2, 3, 50, 20)), attention_mask=mask, top_p=[0.5])
    has_interval = text_count > 1
    assert ("95% interval" in str(result)) == has_interval
    assert result.to_dict()["interval"] == ("documents" if has_interval else "undefined")
    axes = result.plot(Figure().subplots())
    band_points = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices}
    assert bool(band_points - set(map(tuple, axes.lines[0].get_xydata()))) == has_interval
    result.report(tmp_path)
    assert ("95% intervals" in extract_pdf_text(tmp_path / "audit.pdf")) == has_interval
    assert ("95% " in (tmp_path / "audit.html").read_text().partition("<body")[2]) == has_interval
