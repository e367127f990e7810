"""Small inputs, reference implementations, and helpers that run the workflow."""

import compileall
import os
import re
import shutil
import subprocess
import sys
import tarfile
import unicodedata
from pathlib import Path
from py_compile import PycInvalidationMode

import numpy as np
import pytest
import yaml
from forked_snakemake import run_forked_snakemake
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

ROOT = Path(__file__).resolve().parents[1]
TINY_CONFIG = {
    "seeds": [0],
    "vocabulary": 400,
    "model": {"width": 16, "layers": 2, "heads": 2, "context": 8, "state": 8, "hidden": 16},
    "train": {
        "steps": 12,
        "batch_size": 4,
        "warmup_steps": 2,
        "negatives": 16,
        "evaluations": 3,
        "validation_batches": 2,
    },
    "search": {"positions": 20, "list_sizes": [2, 16], "frequent_count": 20, "sweep": [0, 100]},
    "landscape": {"batches": 2},
    "repair": {"rank": 12, "probes": 32, "states": 16, "goals": 4},
    "primer": {"steps": 3},
}
# A complete run in seconds. `vocabulary` exceeds the token count that its corpus yields.
SMALL_CONFIG = TINY_CONFIG | {"arms": ["baseline"], "controls": [], "variants": []}
SMALL_CONFIG |= {"corpus": "my corpus", "vocabulary": 2000}
CONFIG_ARGUMENTS = ("--configfile", "small.yaml")
SPECIAL_CHARACTERS = (
    r"_a_ % & # $x$ \alpha <unk> @name {b} | *c* `d` [e](f) {{ 1 }} αΩ ≤ 中 🦀 \xe4"
)


def generate_documents(document_count=30, word_count=400):
    rng = np.random.default_rng(0)
    lexicon = ["".join(rng.choice(list("aeioubdgklmnrst"), size)) for size in [2, 4, 6] * 70]
    frequencies = 1 / np.arange(1, len(lexicon) + 1)
    lines = rng.choice(
        lexicon, (document_count, word_count // 10, 10), p=frequencies / frequencies.sum()
    )
    return ["\n".join(" ".join(line) + "." for line in document) for document in lines]


def compute_reference_comparison(scores, energy, list_sizes, tolerance=0.05):
    """Compare the top-k lists with the exhaustive minimum at one position, in plain Python."""
    scores, energy = list(map(float, scores)), list(map(float, energy))
    order = sorted(range(len(scores)), key=lambda action: (-scores[action], action))
    minimum = min(order, key=energy.__getitem__)
    min_energy = energy[minimum]
    selections = [min(order[:k], key=energy.__getitem__) for k in list_sizes]
    return {
        "order": order,
        "minimum": minimum,
        "rank": order.index(minimum),
        "picks": selections,
        "regret": [energy[action] - min_energy for action in selections],
        "near_minima": sum(value <= min_energy + tolerance * abs(min_energy) for value in energy),
    }


@st.composite
def draw_tied_arrays(draw, dtype=np.float32):
    """Draw scores and energies with many ties, negative values and masked actions."""
    shape = draw(st.tuples(st.integers(1, 4), st.integers(1, 70)))
    values = st.integers(-3, 3) | st.floats(-4, 4, width=16)
    scores, energy = (draw(arrays(dtype, shape, elements=values)) for _ in range(2))
    mask = draw(arrays(bool, shape))
    mask[:, draw(st.integers(0, shape[1] - 1))] = False
    scores[mask], energy[mask] = -np.inf, np.inf
    return scores, energy


def extract_stored_sample(name, directory):
    """Extract tests/stored/<name>.tar.gz into `directory`, and return `directory`."""
    with tarfile.open(ROOT / f"tests/stored/{name}.tar.gz") as tar:
        tar.extractall(directory, filter="data")
    return directory


def read_readme_examples():
    return re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def add_inputs(directory):
    """Write the corpus and small.yaml into `directory`, and return `directory`."""
    (directory / "my corpus").mkdir(parents=True)
    for index, document in enumerate(generate_documents()):
        (directory / f"my corpus/{index}.txt").write_text(document)
    (directory / "small.yaml").write_text(yaml.safe_dump(SMALL_CONFIG))
    return directory


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def read_all_files(directory):
    """Return the content of every file outside .snakemake/, by relative path."""
    paths = (path for path in directory.rglob("*") if ".snakemake" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in paths if path.is_file()}


def copy_project(destination):
    """Copy the code and the workflow, without results, to `destination`, and return it."""
    destination.mkdir(parents=True)
    for directory in ("config", "profiles", "report/source", "scripts", "src", "workflow"):
        shutil.copytree(ROOT / directory, destination / directory)
    for name in (
        "Snakefile",
        ".gitignore",
        "environment.yml",
        "pyproject.toml",
        "README.md",
        "LICENSE",
    ):
        shutil.copy(ROOT / name, destination)
    # Bytecode that is validated by hash stays valid in a copy, and is never stale after an edit.
    compileall.compile_dir(
        destination / "src", quiet=1, force=True, invalidation_mode=PycInvalidationMode.CHECKED_HASH
    )
    return destination


def use_fast_figure_style(project):
    """Skip layout and font subsetting, almost half of a figure's cost, and return `project`."""
    style_sheet = project / "report/source/figures.mplstyle"
    replace_in_file(style_sheet, "constrained_layout.use: True", "constrained_layout.use: False")
    replace_in_file(style_sheet, "pdf.fonttype: 42", "pdf.fonttype: 3")
    return project


def run_python(directory, *command, succeeds=True, **environment):
    """Run Python in `directory`, assert its success or failure, and return its merged output."""
    process = subprocess.run(
        [sys.executable, *map(str, command)],
        cwd=directory,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (process.returncode == 0) == succeeds, process.stdout[-4000:]
    return process.stdout


def run_snakemake(directory, *arguments, succeeds=True, **environment):
    """Like `run_python(directory, "-m", "snakemake", ...)`, without the cost of the imports."""
    exit_code, output = run_forked_snakemake(directory, arguments, environment)
    assert (exit_code == 0) == succeeds, output[-4000:]
    return output


def parse_job_counts(output):
    """Return the job count by rule from the first job table in `output`, without target rules."""
    table = output.partition("Job stats:")[2].partition("\ntotal")[0]
    counts = re.findall(r"^((?:tabulate|render|tokenize)_\w+|\w+_model) +(\d+)$", table, re.M)
    return {rule: int(count) for rule, count in counts}


def count_planned_jobs(project, *arguments):
    return parse_job_counts(run_snakemake(project, "-n", *arguments, *CONFIG_ARGUMENTS))


def extract_pdf_text(path):
    from pypdf import PdfReader

    return " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


def remove_whitespace(text):
    return re.sub(r"[\s\xad-]", "", unicodedata.normalize("NFKC", text))


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def run_git(directory, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *author, *arguments], cwd=directory, text=True)


def commit_all(directory):
    for command in ("init -q", "add .", "commit -q --allow-empty -m all"):
        run_git(directory, *command.split())


def read_published_files(directory):
    """Return the content of every file in report/ and figures/, except report/source."""
    paths = (path for name in ("report", "figures") for path in (directory / name).rglob("*"))
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and not path.is_relative_to(directory / "report/source")
    }


requires_pdflatex = pytest.mark.skipif(
    not shutil.which("pdflatex"), reason="pdflatex is not installed"
)


def compile_latex(directory, *commands):
    """Run `commands` on chapter.tex, and return the PDF's text.

    The log must report no missing character, undefined or duplicate label, or overflow.
    """
    for command in commands:
        options = ["-interaction=nonstopmode", "-halt-on-error"] * ("latex" in command)
        arguments = [command, *options, "chapter"]
        process = subprocess.run(
            arguments, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        assert process.returncode == 0, process.stdout[-2000:]
    log = (directory / "chapter.log").read_text(errors="replace")
    assert not re.findall(
        r"(?:Missing character|undefined (?:ref|cit)|multiply|Float too l).*", log
    )
    assert [
        points for points in re.findall(r"Overfull \\hbox \((\d+)", log) if int(points) > 3
    ] == []
    return extract_pdf_text(directory / "chapter.pdf")
