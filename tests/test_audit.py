"""`offlist.audit` and the `offlist audit` command."""

import json
import re
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    compute_reference_comparison,
    draw_tied_arrays,
    extract_pdf_text,
    read_readme_examples,
    run_python,
)
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pypdf import PdfReader
from safetensors.torch import save_file

import offlist
from offlist.auditing import array_files, truncation
from offlist.cli import main
from offlist.paper.number import format_value
from offlist.plumbing.errors import OfflistError


@given(
    st.sampled_from([np.float16, np.float32, np.float64]).flatmap(draw_tied_arrays),
    st.sampled_from([0, 0.05, 1]),
)
def test_audit_matches_reference_implementation(arrays, tolerance):
    sizes = (1, 8, 128)
    mask = np.ones(len(arrays[0]))  # a drawn position may be all zero
    result = offlist.audit(*arrays, list_sizes=sizes, tolerance=tolerance, attention_mask=mask)
    expected_rows = [
        compute_reference_comparison(*row, sizes, tolerance) for row in zip(*arrays, strict=True)
    ]
    columns = ["minimum", "rank", "near_minima"]
    assert result.positions.to_dict("records") == [
        {key: row[key] for key in columns} for row in expected_rows
    ]
    regrets = np.array([row["regret"] for row in expected_rows])
    assert list(result.coverage) == ["k", "coverage", "low", "high", "regret"]
    assert result.coverage["coverage"].tolist() == (regrets == 0).mean(0).tolist()
    assert result.coverage["regret"].tolist() == pytest.approx(regrets.mean(0).tolist())
    ranks = np.array([row["rank"] for row in expected_rows])
    for coverage in (0, 0.5, 0.7, 1):
        assert result.smallest_k(coverage) == next(
            k for k in range(1, 99) if (ranks < k).mean() >= coverage
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_audit_of_tensors_equals_audit_of_arrays(dtype):
    torch.manual_seed(0)
    scores, energy = torch.randn(2, 40, 3000, requires_grad=True).to(dtype)
    expected = offlist.audit(scores.detach().double().numpy(), energy.detach().double().numpy())
    assert offlist.audit(scores, energy).positions.equals(expected.positions)


@given(
    draw_tied_arrays(),
    st.sampled_from([0, 0.25, 0.5, 0.9, 1]) | st.floats(0, 1),
    st.sampled_from([1, 90]),
)
def test_truncation_masks_match_transformers_warpers(arrays, fraction, tile_count):
    from transformers import MinPLogitsWarper, TopPLogitsWarper

    scores, energy = (np.tile(array, tile_count) for array in arrays)
    options = {"mass": True, "attention_mask": np.ones(len(scores))}
    result = offlist.audit(scores, energy, [2], top_p=[fraction], min_p=[fraction], **options)
    assert [*result.truncations] == [
        "rule",
        "value",
        "coverage",
        "low",
        "high",
        "mean_size",
        "mass",
    ]
    guided_probs = torch.from_numpy(-energy).double().softmax(1).numpy()
    rows = result.truncations.itertuples()
    for row, warper in zip(rows, (TopPLogitsWarper, MinPLogitsWarper), strict=True):
        is_kept = warper(fraction)(None, torch.from_numpy(scores)).isfinite().numpy()
        mask = getattr(truncation, f"compute_{row.rule}_mask")(scores, fraction)
        assert ((mask & np.isfinite(scores)) == is_kept).all()
        assert row.mean_size == is_kept.sum(1).mean()
        assert row.coverage == (np.where(is_kept, energy, np.inf).min(1) == energy.min(1)).mean()
        assert row.mass == pytest.approx((guided_probs * is_kept).sum(1).mean(), abs=1e-5)
    top_two_probs = np.take_along_axis(
        guided_probs, (-scores).argsort(1, kind="stable")[:, :2], axis=1
    )
    assert result.coverage["mass"][0] == pytest.approx(top_two_probs.sum(1).mean(), abs=1e-5)


def test_each_sequence_of_a_batch_is_one_document(rng):
    scores, energy = rng.normal(size=(2, 5, 8, 30))[:, :, :-1]
    energy[:3] = -scores[:3]
    texts = np.repeat(range(5), 7)
    flat = offlist.audit(scores.reshape(-1, 30), energy.reshape(-1, 30), documents=texts)
    for documents in (None, list("abcde"), texts.reshape(5, 7)):
        result = offlist.audit(torch.from_numpy(scores), energy, documents=documents)
        assert result.to_dict() == flat.to_dict()
    assert flat.texts_with_a_miss(8) == 2 / 5
    assert (
        flat.coverage["low"][0]
        < offlist.audit(*(x.reshape(-1, 30) for x in (scores, energy))).coverage["low"][0]
    )


@pytest.mark.parametrize("array_index", [0, 1])
def test_numpy_mask_on_either_array_masks_the_action(array_index):
    arrays = [np.array([[3.0, 2, 1]]), np.array([[0.0, 2, 1]])]
    arrays[array_index] = np.ma.array(arrays[array_index], mask=[[True, False, False]])
    assert offlist.audit(*arrays).positions.iloc[0].tolist() == [2, 1, 1]


def test_data_frames_are_aligned_by_label(rng):
    scores = pd.DataFrame(rng.normal(size=(9, 4)), columns=list("abcd"))
    assert offlist.audit(scores, -scores.iloc[::-1, ::-1]).overruled == 0
    with pytest.raises(OfflistError, match=r"`energy`.*columns.*'z'"):
        offlist.audit(scores, scores.rename(columns={"a": "z"}))


def test_summary_reports_scored_action_count(rng):
    scores = -np.tile(np.arange(900.0), (5, 1))
    result = offlist.audit(scores, np.where(scores > -7, rng.random(scores.shape), np.inf))
    assert result.to_dict()["scored_actions"] == 7 and "Only 7 of them" in str(result)


def test_float64_is_not_rounded():
    result = offlist.audit([[1, 1 + 1e-12, 0]], [[1.0, 1, 1 - 1e-12]], tolerance=0, list_sizes=[2])
    assert result.positions.iloc[0].tolist() == [2, 2, 1]
    assert result.coverage["regret"][0] == pytest.approx(1e-12, rel=1e-3)


@pytest.mark.parametrize(
    ("array_index", "value", "pattern"),
    [
        (0, np.nan, "position 207, `scores`.*NaN"),
        (1, np.nan, "position 207, `energy`.*NaN"),
        (1, np.inf, "position 207, .*finite energy"),
        (1, -np.inf, "position 207, `energy`.*-inf"),
    ],
)
def test_invalid_value_error_names_position_across_batches(array_index, value, pattern):
    arrays = np.ones((2, 300, 6000), np.float32)
    arrays[array_index, 207, slice(None) if value == np.inf else 5] = value
    with pytest.raises(OfflistError, match=pattern):
        offlist.audit_batches([arrays[:, :100], arrays[:, 100:]])


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: offlist.audit(np.ones((2, 3)), np.ones((3, 2))), r"\(2, 3\).*\(3, 2\)"),
        (lambda: offlist.audit(np.ones(3), np.ones(3)), r"\(3,\)"),
        (lambda: offlist.audit(np.ones((0, 3)), np.ones((0, 3))), "`scores`.*empty"),
        (lambda: offlist.audit([["a"]], [["b"]]), "dtype <U1"),
        (lambda: offlist.audit([[1]], [[1]], list_sizes=[0]), r"`list_sizes`.*\[0\]"),
        (lambda: offlist.audit([[1]], [[1]], tolerance=-1), "`tolerance`.*-1"),
        (lambda: offlist.audit([[1]], [[1]], top_p=[90]), "`top_p`.*90"),
        (lambda: offlist.audit([[np.inf]], [[1]], min_p=[0.1]), "position 0.*`min_p`"),
        (lambda: offlist.audit([[1]], [[1]], documents=[1, 2]), r"`documents`.*\(2,\)"),
        (
            lambda: offlist.audit_batches([np.ones((2, 1, 3)), np.ones((2, 1, 4))]),
            r"\(1, 4\).*3 actions",
        ),
    ],
)
def test_invalid_argument_error_names_the_argument(call, pattern):
    with pytest.raises(OfflistError, match=pattern):
        call()


def test_streaming_keeps_only_the_result_rows():
    def measure_peak_memory(batch_count):
        rng = np.random.default_rng(0)
        tracemalloc.start()
        # One block per batch: with several, the peak depends on how the threads overlap.
        offlist.audit_batches(rng.random((2, 250, 512), np.float32) for _ in range(batch_count))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    bytes_per_result_row = 32
    assert measure_peak_memory(420) - measure_peak_memory(20) < 100_000 * bytes_per_result_row


def test_numpy_input_never_imports_torch(tmp_path):
    code = "import offlist, sys; print(offlist.audit([[1, 2]], [[1, 2]]).coverage); "
    assert "False" in run_python(tmp_path, "-c", code + "print('torch' in sys.modules)")


def test_readme_example_runs(tmp_path):
    (example,) = (code for code in read_readme_examples() if "offlist.audit(" in code)
    assert len(example.strip().splitlines()) == 5
    assert "coverage" in run_python(tmp_path, "-c", example)


@pytest.fixture
def arrays(rng):
    scores = torch.from_numpy(rng.normal(size=(200, 900))).bfloat16()
    return {"scores": scores, "energy": torch.from_numpy(rng.normal(size=(200, 900))) - scores}


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_command_reads_both_formats_and_sets_exit_status(tmp_path, arrays, capsys, name):
    np.savez(tmp_path / "a.npz", **{key: array.double().numpy() for key, array in arrays.items()})
    save_file(arrays, tmp_path / "a.safetensors")
    expected = offlist.audit(**arrays)
    command, coverage = ["audit", str(tmp_path / name)], expected.coverage["coverage"][0]
    assert main([*command, "--json", "--min-coverage", str(coverage)]) == 0
    assert json.loads(capsys.readouterr().out) == expected.to_dict()
    assert main([*command, "--min-coverage", str(coverage + 0.001)]) == 1
    assert capsys.readouterr().out.strip() == str(expected)


@pytest.mark.parametrize(
    ("write_file", "pattern"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b"\x80\x04junk"), r"Cannot read .*a\.npz"),
        (lambda path: np.savez(path, logits=[[1]]), "`scores`.*`energy`.*logits"),
        (
            lambda path: np.savez(path, scores=np.array([{}]), energy=[[1]]),
            "`scores`.*allow_pickle=False",
        ),
    ],
)
def test_command_rejects_invalid_file_without_unpickling(tmp_path, capsys, write_file, pattern):
    write_file(tmp_path / "a.npz")
    assert main(["audit", str(tmp_path / "a.npz")]) == 2
    assert re.search(pattern, capsys.readouterr().err)


@pytest.mark.parametrize("order", "CF")
def test_npz_is_read_in_batches_with_documents_and_options(
    tmp_path, rng, monkeypatch, capsys, order
):
    monkeypatch.setattr(array_files, "VALUES_PER_BATCH", 100)
    scores, energy = (np.asarray(x, order=order) for x in rng.normal(size=(2, 6, 3, 40)))
    np.savez_compressed(tmp_path / "a.npz", scores=scores, energy=energy, documents=list("aabbcc"))
    assert main(["audit", str(tmp_path / "a.npz"), "--json", "--top-p", "0.9", "--mass"]) == 0
    expected = offlist.audit(scores, energy, documents=list("aabbcc"), top_p=[0.9], mass=True)
    summary = json.loads(capsys.readouterr().out)
    assert summary["truncations"] == [pytest.approx(expected.to_dict()["truncations"][0])]
    assert summary["texts_with_a_miss"] == expected.to_dict()["texts_with_a_miss"]


@pytest.mark.parametrize("shape", [(10**9, 50_000), (2, 10**12)])
def test_npz_with_oversized_shape_is_rejected(tmp_path, capsys, shape):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("scores", "energy"):
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    assert main(["audit", str(tmp_path / "a.npz")]) == 2
    assert re.fullmatch(r"offlist: Cannot read .*`scores`.*\n", capsys.readouterr().err)


@pytest.mark.slow
def test_report_fits_two_pages_and_contains_coverage(tmp_path, arrays):
    source = tmp_path / "my_*run*_$1.safetensors"
    save_file(arrays, source)
    assert main(["audit", str(source), "--report", str(tmp_path / "it's here")]) == 0
    pdf = tmp_path / "it's here/audit.pdf"
    assert len(PdfReader(pdf).pages) <= 2
    assert source.name in extract_pdf_text(pdf)
    assert format_value(
        offlist.audit(**arrays).coverage["coverage"][0], "share"
    ) + "%" in extract_pdf_text(pdf)
    assert pdf.with_suffix(".html").read_text().count("data:image/svg+xml") == 2


@given(draw_tied_arrays(), st.sampled_from([0.5, 1, 3]), st.floats(0.01, 0.99))
def test_mass_and_smallest_k_match_reference_at_any_temperature(arrays, temperature, fraction):
    scores, energy = arrays
    options = {"mass": True, "attention_mask": np.ones(len(scores))}
    result = offlist.audit(scores, energy, [1, 3], temperature=temperature, **options)
    guided_probs = torch.from_numpy(-energy / temperature).double().softmax(1).numpy()
    orders = [
        compute_reference_comparison(*row, [1])["order"] for row in zip(scores, energy, strict=True)
    ]
    expected_mass = np.mean(
        [row[order].cumsum() for row, order in zip(guided_probs, orders, strict=True)], axis=0
    )
    np.testing.assert_allclose(
        result.coverage["mass"], expected_mass[[0, min(2, len(expected_mass) - 1)]], atol=1e-5
    )
    k = result.smallest_k(fraction, of="mass")
    assert expected_mass[k - 1] >= fraction - 1e-5 and (
        k == 1 or expected_mass[k - 2] <= fraction + 1e-5
    )


def test_temperature_is_equivalent_to_scaling_the_inputs(rng):
    scores, energy = rng.normal(size=(2, 30, 200)).astype(np.float32)
    options = {"top_p": [0.9], "min_p": [0.1], "mass": True}
    result = offlist.audit(scores, energy, **options, temperature=0.5)
    assert result.truncations.equals(offlist.audit(2 * scores, 2 * energy, **options).truncations)
    assert "temperature of 0.5" in str(result)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: offlist.audit([[1, 2], [1]], [[1, 2], [1]]), "`scores`.*length.*`attention_mask`"),
        (lambda: offlist.audit([[1]], [[1]], temperature=0), "`temperature`.*got 0"),
        (lambda: offlist.audit([[1]], [[1]]).smallest_k(0.5, of="mass"), "mass=True"),
        (lambda: offlist.AwareList(np.ones((4, 99)), rank=48, probes=96), "`rank`.*48.*4 examples"),
    ],
)
def test_usage_error_names_the_parameter_to_change(call, pattern):
    with pytest.raises(OfflistError, match=pattern):
        call()


@pytest.mark.slow
def test_plot_and_report_state_scored_action_count(tmp_path, rng):
    scores = -np.arange(5000.0) * np.ones((20, 1))
    result = offlist.audit(scores, np.where(scores > -100, rng.random(scores.shape), np.inf))
    axes = result.plot(Figure().subplots())
    sizes, coverage = axes.lines[0].get_data()
    assert axes.get_xlim() == (1, 100) and "100 scored" in axes.lines[0].get_label()
    assert list(coverage) == [result.coverage_at(k).value for k in sizes]
    result.report(tmp_path)
    text = extract_pdf_text(tmp_path / "audit.pdf")
    assert "lowest of the 100 scored actions" in text and "exhaustive" not in text


@pytest.mark.parametrize("error_type", [ValueError, IndexError, OSError])
def test_audit_error_is_not_reported_as_unreadable_file(tmp_path, error_type):
    np.savez(tmp_path / "a.npz", scores=[[1]], energy=[[1]])
    with pytest.raises(error_type) as raised, array_files.open_array_file(tmp_path / "a.npz"):
        raise error_type
    assert raised.type is error_type


def test_array_conversion_error_is_not_reported_as_ragged_rows():
    class UnconvertibleArray:
        def __array__(self, *arguments, **options):
            raise ValueError("closed dataset")

    with pytest.raises(ValueError, match="closed dataset"):
        offlist.audit(UnconvertibleArray(), [[1]])
