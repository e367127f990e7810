"""The chapter's source contains no literal result, and guards remove unsupported text."""

import re

import pytest
import yaml
from helpers import ROOT, TINY_CONFIG
from jinja2 import nodes
from results_builder import EDITS, FAIL, SOURCE, ResultsBuilder, find_dangling_references

from offlist.paper.chapter import README_MARKERS, build_template_context, update_readme
from offlist.paper.number import format_value
from offlist.paper.template import NOT_MEASURED, TemplateRenderer, render_template
from offlist.pipeline.config.loading import format_rerun_command, load_config
from offlist.plumbing.schema import read_yaml

FILES = sorted(SOURCE.rglob("*.md"))


def find_literal_numbers(source):
    """Return the digits in the prose or in quoted phrases, and decimals anywhere in `source`."""
    tree = TemplateRenderer(SOURCE).environment.parse(
        re.sub(r"(?m)^%% (given|needs).*", "", source)
    )
    prose = " ".join(node.data for node in tree.find_all(nodes.TemplateData))
    constants = [node.value for node in tree.find_all(nodes.Const)]
    printed = [
        node.value
        for output in tree.find_all(nodes.Output)
        for node in output.nodes
        if isinstance(node, nodes.Const)
    ]
    phrases = [constant for constant in constants if isinstance(constant, str) and " " in constant]
    text = " ".join([prose, *phrases, *map(str, printed)])
    in_formulas = re.findall(r"\d+\.\d+|\d\d+", " ".join(re.findall(r"\$+[^$]+\$+", text)))
    # Formulas, citations, column widths, commands and list markers hold digits but no results.
    text = re.sub(r"\$+[^$]+\$+|@\w+|widths=\"[^\"]*\"|`[^`]*`|(?m:^ ?\d\. )", "", text)
    number_words = re.findall(
        r"\b(?:two|three|four|five|six|seven|eight|nine|ten) (?:times|percent)", text
    )
    decimals = [constant for constant in constants if isinstance(constant, float)]
    return re.findall(r"(?<![\w-])\d[\d.,]*", text) + in_formulas + number_words + decimals


def test_source_contains_no_literal_numbers():
    assert [literal for path in FILES for literal in find_literal_numbers(path.read_text())] == []


@pytest.mark.parametrize(
    "literal",
    ["misses 97% of", '{{ a.says("in 96 tests", "", "") }}', "{{ 97 }}", "$r = 7.2$", "four times"],
)
def test_literal_number_is_detected(literal):
    assert find_literal_numbers(literal)


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (1.0, "share", "100"),
        (0.99967, "share", "99.97"),
        (0.9734, "share", "97.3"),
        (0.5, "share", "50"),
        (0.00266, "share", "0.27"),
        (0.00049, "share", "0.05"),
        (-0.123, "points", "−12.3"),
        (16392.0, "count", "16,392"),
        (4.96, "count", "5.0"),
        (1.04, "ratio", "1.04"),
        (2e-16, "amount", r"$2\times10^{-16}$"),
    ],
)
def test_format_value_rounds_by_unit(value, unit, expected):
    assert format_value(value, unit) == expected


def test_the_sections_are_mostly_prose():
    lines = [x for path in SOURCE.glob("sections/*.md") for x in path.read_text().splitlines() if x]
    logic_lines = [
        x for x in lines if re.search(r"^%%|\{%|\{\{[^}]*( if | or |\.says|\.against)", x)
    ]
    assert len(logic_lines) <= 0.3 * len(lines)


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    builder = ResultsBuilder(tmp_path_factory.mktemp("plain"))
    builder.write_summary()
    return builder


@pytest.fixture
def render_source(builder, tmp_path):
    def render_source(source, results_builder=builder):
        (tmp_path / "a.md").write_bytes(source.encode())
        text = render_template(
            tmp_path / "a.md", build_template_context(*results_builder.summary_paths)
        )
        return re.sub(r"\[([^][]*)\]\{\.number.*?\}", r"\1", text)

    return render_source


def count_words(markdown):
    return len(re.sub(r"\{[.#].*?\}", "", markdown).split())


def test_default_run_passes_every_guard(builder, capsys):
    builder.render_markdown()
    assert capsys.readouterr().err == ""


def test_abstract_main_text_and_captions_are_short(builder):
    markdown = builder.render_markdown()
    blocks = markdown.partition("## References")[0].split("\n\n")
    captions = [block for block in markdown.split("\n\n") if block.startswith(("![", ": "))]
    assert count_words(markdown.split(":::")[1]) <= 200
    assert sum(count_words(x) for x in blocks if x not in captions and x[:1] != "|") <= 3700
    assert len(captions) > 20 and max(map(count_words, captions)) < 70


def test_every_figure_and_table_is_cited_and_no_heading_is_a_question(builder):
    markdown = builder.render_markdown()
    cited, defined = (set(re.findall(rf"{prefix}((?:fig|tbl):\w+)", markdown)) for prefix in "@#")
    assert cited == defined and not re.search(r"(?m)^#.*\?", markdown)


def test_failed_guard_replaces_its_passage_and_logs_the_line(render_source, tmp_path, capsys):
    source = "One.\n%% given world_misses\nMine.\n%% given not world_misses.passes\nOther.\n\nLast."
    assert re.fullmatch(r"One.\nMine.\nThis run passes .*\n\nLast.\n", render_source(source))
    assert "a.md, line 4" in capsys.readouterr().err
    failing_builder = ResultsBuilder(tmp_path)
    EDITS["world_misses"][FAIL](failing_builder)
    failing_builder.write_summary()
    assert re.fullmatch(
        r"One.\nThis run fails .* 20% .*\nOther.\n\nLast.\n", render_source(source, failing_builder)
    )


def test_a_comparison_can_guard_a_passage(render_source):
    source = "%% given list.short.{}(list.wide)\nMine."
    assert render_source(source.format("below")) == "Mine.\n"
    assert render_source(source.format("above")) == "`list.short` is 8. `list.wide` is 128.\n"


def test_section_with_unmeasured_requirement_is_replaced_by_one_sentence(render_source, tmp_path):
    partial_builder = ResultsBuilder(tmp_path)
    partial_builder.remove_component("world")
    partial_builder.write_summary()
    source = "## A\n%% needs world_misses\n\n{{ miss.baseline.world }}\n\nMore."
    assert render_source(source, partial_builder) == f"## A\n\n{NOT_MEASURED}.\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        "default",
        "hindsight",
        "untrained contrastive",
        "likelihood",
        "guided designs",
        "guided steered ranking",
        "regularized contrastive likelihood ranking untrained collapsed",
        "baseline regularized contrastive likelihood",
    ],
)
def test_partial_run_renders_without_dangling_references(tmp_path, names):
    builder = ResultsBuilder(tmp_path)
    for name in names.split():
        builder.remove_component(name)
    builder.write_summary()
    markdown = builder.render_markdown()
    assert not find_dangling_references(markdown) and "This run does not measure" in markdown


def test_statements_and_empty_expressions_do_not_split_a_paragraph(render_source):
    source = "\ufeffa\r\n%% if 1\r\n{{ 'x' if 0 }}\r\nb\r\n%% endif\r\n\r\nc\r\n"
    assert render_source(source) == "a\nb\n\nc\n"


def test_the_documented_helpers_work(render_source):
    page = (ROOT / "docs/chapter.md").read_text()
    expressions = re.findall(r"`(\{\{ (?!figure).*?\}\})`", page)
    names = "%% set number, a, b = miss.baseline.world, list.wide, list.short\n"
    names += "%% set word, names = ' x', ['a', 'b']\n"
    assert len(expressions) > 10
    for example in [*expressions, *re.findall(r"```markdown\n(.*?)```", page, re.S)]:
        assert render_source(names + example.replace("\\|", "|")).strip()


@pytest.mark.parametrize("preset", ["smoke", "full"])
def test_the_appendix_names_the_preset(preset):
    config = load_config(read_yaml(ROOT / f"config/{preset}.yaml") | {"title": "A", "out": "b"})
    assert format_rerun_command(config) == f"snakemake --cores 8 --configfile config/{preset}.yaml"
    assert format_rerun_command(load_config()) == "snakemake --cores 8"


def test_appendix_config_reproduces_a_custom_run():
    arms = {"likelihood": None, "mine": {"penalty": "sigreg"}, "regularized": {"penalty": None}}
    config = load_config(TINY_CONFIG | {"arms": arms, "variants": []})
    reloaded = load_config(yaml.safe_load(format_rerun_command(config).partition("\n")[2]))
    assert (reloaded.build_run_configs(), reloaded.search) == (
        config.build_run_configs(),
        config.search,
    )


def test_update_readme_replaces_only_the_verdict_table(builder, tmp_path):
    readme = tmp_path / "README.md"
    readme.write_text("before\n{}stale\n{}\nafter\n".format(*README_MARKERS))
    update_readme(*builder.summary_paths, readme=readme, source=SOURCE)
    text = readme.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "The list does miss the minimum." in text and "| Untrained control |" in text
