"""Every `snakemake` and `offlist` command in README.md and docs/ runs, or passes a dry run."""

import re
import shlex
import shutil
from collections import defaultdict
from itertools import takewhile

import numpy as np
import pytest
import transformers
import yaml
from helpers import CONFIG_ARGUMENTS, ROOT, add_inputs, copy_project, run_python, run_snakemake
from tiny_decoder import get_tiny_model
from tokenizers import Tokenizer

from offlist.cli import main

FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
# In `micromamba run -n offlist snakemake`, the first name is an environment.
COMMAND = re.compile(r"(?<!\S)(snakemake(?!\S)|offlist (?!snakemake|import)).*")
PLACEHOLDERS = {
    "[Snakemake's arguments]": "",
    "CONFIG": "decoder.yaml",
    "OUT_A": ".",
    "OUT_B": "runs/mine",
}
# Prose names a subcommand without its required operands.
DEFAULT_OPERANDS = {
    "audit": ["run.npz"],
    "audit-model": ["decoder.yaml"],
    "compare": [".", "runs/mine"],
}


def extract_commands(markdown):
    """Return the commands in fenced blocks, their comments and inline code, as argument tuples."""
    snippets = re.findall(r"`([^`]+)`", FENCED_BLOCK.sub("", markdown).replace("\n", " "))
    for language, block in FENCED_BLOCK.findall(markdown):
        if language != "python":
            snippets += block.replace("\\\n", " ").splitlines()
    segments = (segment for snippet in snippets for segment in re.split(r"&&|\s#\s", snippet))
    return {parse_command(match[0]) for match in map(COMMAND.search, segments) if match}


def parse_command(command):
    for placeholder, value in PLACEHOLDERS.items():
        command = command.replace(placeholder, value)
    arguments = shlex.split(command)
    if arguments[0] == "offlist":
        if len(arguments) == 2 or arguments[2].startswith("-"):
            arguments[2:2] = DEFAULT_OPERANDS.get(arguments[1], [])
        if arguments[-1] == "--report":
            arguments.append("audit")
    return tuple(arguments)


PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
COMMANDS = sorted({command for page in PAGES for command in extract_commands(page.read_text())})


def select_commands(*prefix):
    commands = [command for command in COMMANDS if command[: len(prefix)] == prefix]
    assert commands, f"Expected a documented command that starts with {prefix}, found none."
    return commands


def parametrize_commands(*prefix):
    return pytest.mark.parametrize("command", select_commands(*prefix), ids=shlex.join)


def merge_invocations(argument_lists):
    """Merge Snakemake invocations that differ only in their targets or in `--cores N`.

    Snakemake's startup dominates a dry run. Return (targets, options) pairs that cover every target
    and option of `argument_lists`.
    """
    groups = defaultdict(list)
    for arguments in argument_lists:
        targets = [*takewhile(lambda argument: not argument.startswith("-"), arguments)]
        options, cores_option = arguments[len(targets) :], ()
        if options[:1] == ("--cores",):
            cores_option, options = options[:2], options[2:]
        groups[options].append((targets, cores_option))
    for options, group in groups.items():
        target_lists, cores_options = zip(*group, strict=True)
        merged_targets = {target for targets in target_lists for target in targets}
        if merged_targets and not all(target_lists):
            merged_targets.add("all")  # the default target
        yield sorted(merged_targets), [*max(cores_options), *options]


def parametrize_invocations(*prefix):
    argument_lists = [command[len(prefix) :] for command in select_commands(*prefix)]
    parameters = [
        pytest.param(targets, options, id=shlex.join([*prefix, *targets, *options]))
        for targets, options in merge_invocations(argument_lists)
    ]
    return pytest.mark.parametrize(("targets", "options"), parameters)


def read_yaml_example(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(heading)[2]
    blocks = FENCED_BLOCK.findall(section)
    return yaml.safe_load(next(block for language, block in blocks if language == "yaml"))


@pytest.fixture(scope="module")
def fresh_clone(tmp_path_factory):
    """A clone with the input files that the commands name. Dry runs do not modify it."""
    directory = add_inputs(copy_project(tmp_path_factory.mktemp("commands") / "clone"))
    for name in ("report", "figures"):
        shutil.copytree(ROOT / name, directory / name, dirs_exist_ok=True)
    shutil.copytree(directory / "my corpus", directory / "my/texts")
    sweep = read_yaml_example("configuration.md", "## A sweep of your own")
    (directory / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    return directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_extraction_covers_blocks_comments_continuations_and_inline_code():
    markdown = """Run `./run snakemake
pdf`, or `offlist audit --report`; `offlist.audit` and the key `offlist` are not commands.
```sh
A=1 ./run snakemake --config 'a={b: 1}' \\
    c=2   # it's a comment
tool create && tool run -n offlist snakemake -n
pip install .  # then: offlist run [Snakemake's arguments]
```
```python
import offlist as library
```"""
    assert extract_commands(markdown) == {
        ("snakemake", "pdf"),
        ("offlist", "audit", "run.npz", "--report", "audit"),
        ("snakemake", "--config", "a={b: 1}", "c=2"),
        ("snakemake", "-n"),
        ("offlist", "run"),
    }


def test_merged_invocations_cover_every_target_and_option():
    argument_lists = [("--cores", "8"), ("pdf",), ("designs", "pdf"), ("search", "-n"), ("-p",)]
    assert list(merge_invocations(argument_lists)) == [
        (["all", "designs", "pdf"], ["--cores", "8"]),
        (["search"], ["-n"]),
        ([], ["-p"]),
    ]


def test_every_documented_subcommand_has_a_test():
    subcommands = {command[1] for command in COMMANDS if command[0] == "offlist"}
    assert subcommands == {"run", "init", "compare", "audit", "audit-model"}


@pytest.mark.slow
@parametrize_invocations("snakemake")
def test_snakemake_command(targets, options, fresh_clone, request):
    if "--report" in options:  # requires a finished run
        project = request.getfixturevalue("project")
        run_snakemake(project, *targets, *options, *CONFIG_ARGUMENTS)
        assert (project / options[options.index("--report") + 1]).stat().st_size
        return
    output = run_snakemake(fresh_clone, *targets, *options, "--dry-run")
    if "--rulegraph" in options:
        assert "digraph" in output
    else:
        assert set(targets or ["all"]) <= set(re.findall(r"(?m)^(\w+) +\d+$", output))


@pytest.mark.slow
@parametrize_invocations("offlist", "run")
def test_run_command_in_an_empty_directory(targets, options, tmp_path):
    entry_point = "import sys, offlist.cli; sys.exit(offlist.cli.main())"
    arguments = ("run", *targets, *options, "--dry-run")
    assert "train_model" in run_python(tmp_path, "-c", entry_point, *arguments)


@parametrize_commands("offlist", "init")
def test_init_command(command, working_directory):
    assert main([*command[1:]]) == 0
    assert (working_directory / "config/config.yaml").is_file()


@parametrize_commands("offlist", "compare")
def test_compare_command(command, working_directory, capsys):
    for output_directory in command[2:]:
        (report_directory := working_directory / output_directory / "report").mkdir(parents=True)
        shutil.copy(ROOT / "report/numbers.json", report_directory)
    assert main([*command[1:]]) == 0
    assert capsys.readouterr().out.strip()


@pytest.mark.slow
@parametrize_commands("offlist", "audit")
def test_audit_command(command, working_directory, capsys):
    scores = np.random.default_rng(0).normal(size=(200, 300))
    np.savez("run.npz", scores=scores, energy=-scores)
    assert main([*command[1:]]) == 0
    assert "200" in capsys.readouterr().out
    assert bool([*working_directory.glob("*/audit.pdf")]) == ("--report" in command)


@pytest.mark.slow
@parametrize_commands("offlist", "audit-model")
def test_audit_model_command(command, working_directory, tokens):
    """The documented config, with a tiny local model and corpus."""
    get_tiny_model().save_pretrained("model")
    backend = Tokenizer.from_str(tokens.tokenizer_json)
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained("model")
    add_inputs(working_directory)
    config = read_yaml_example("decoders.md", "# Auditing pretrained decoders")
    config |= {"model": "model", "corpus": "my corpus"}
    (working_directory / "decoder.yaml").write_text(yaml.safe_dump(config))
    assert main([*command[1:]]) == 0
    assert (working_directory / "runs/decoder/audit.json").is_file()
