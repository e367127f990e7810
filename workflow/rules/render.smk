# From the tables to numbers, figures and the chapter. No rule here reads a published copy, except
# for committed tables that replace a measurement.

from importlib.metadata import version

from offlist.paper.catalog import find_claim_modules, find_declared_figures, find_figure_modules
from offlist.paper.notebook_files import NotebookFiles
from offlist.paper.sources import (
    find_user_images,
    get_image_copy_names,
    list_latex_files,
    list_source_files,
)
from offlist.pipeline.config.loading import format_rerun_command
from offlist.pipeline.publishing.manifest import PublicationManifest
from offlist.pipeline.publishing.table_sets import select_tables
from offlist.plumbing.bundle import resolve_resource
from offlist.plumbing.files import NOTEBOOK_DEPENDENCIES, RENDER_RECORD_NAME

SOURCE_DIRECTORY = resolve_resource("report/source/chapter.md").parent
with exit_on_user_error():
    TABLE_SETS = PLAN.build_table_sets()
    CLAIM_MODULES = [
        path
        for directory in PLAN.list_study_directories()
        for path in find_claim_modules(directory)
    ]
    FIGURES = find_declared_figures(*PLAN.list_study_directories())
    FIGURE_MODULES = [
        path
        for directory in PLAN.list_study_directories()
        for path in find_figure_modules(directory)
    ]
    USER_IMAGES = find_user_images(SOURCE_DIRECTORY, REPORT, FIGURES)
SOURCE_FILES = list_source_files(SOURCE_DIRECTORY)
IMAGE_COPY_NAMES = [name for path in USER_IMAGES for name in get_image_copy_names(path, REPORT)]
LATEX_FILE_NAMES = [path.name for path in list_latex_files(SOURCE_DIRECTORY)]
CHAPTER_SETTINGS = {
    "front": CONFIG.model_dump(include={"title", "authors", "date"}),
    "rerun": format_rerun_command(CONFIG),
    # Only for the cache key: the prose refers to its files by these names.
    "file_names": [
        *(path.relative_to(SOURCE_DIRECTORY) for path in SOURCE_FILES),
        *IMAGE_COPY_NAMES,
    ],
    "versions": [version("pypandoc-binary"), version("typst")],
}


@cache
def select_reported_tables():
    """Return the files that this run reports, by the name of their table set."""
    requested_files = snakemake_adapter.get_requested_files(workflow)
    with exit_on_user_error():
        return {
            table_set.name: select_tables(table_set, REPORT / "data", requested_files)
            for table_set in TABLE_SETS
        }


def list_reported_tables(wildcards):
    return [path for files in select_reported_tables().values() for path in files]


def select_rule_outputs(rule, *patterns):
    """Return an input function for the outputs of `rule` that match any of the glob `patterns`."""
    return lambda wildcards: [
        path for path in get_keyed_outputs(rule) if any(map(path.match, patterns))
    ]


def list_render_outputs(stage, *names):
    """Return the output templates of a render stage's files `names` and of its record."""
    return [RESULTS / stage / "{key}" / name for name in (*names, RENDER_RECORD_NAME)]


rule render_numbers:
    input:
        script=script("render_numbers.py"),
        studies=mark_ancient(*CLAIM_MODULES),
        tables=list_reported_tables,
    output:
        list_render_outputs("numbers", "numbers.json", "claims.json", "printed.json"),
    log:
        RESULTS / "logs/render_numbers/{key}.log",
    localrule: True
    params:
        settings=settings(
            labels=CONFIG.get_labels(),
            penalties=CONFIG.describe_penalties(),
            corpus_name=CONFIG.corpus_name,
            # Only for the cache key: the modules' order is that of the claims.
            modules=[path.relative_to(PACKAGE_DIRECTORY) for path in CLAIM_MODULES],
        ),
    shell:
        command("studies", "tables")


NUMBERS = select_rule_outputs(rules.render_numbers, "numbers.json")
PRINTED = select_rule_outputs(rules.render_numbers, "printed.json")


rule render_figures:
    input:
        script=script("render_figures.py"),
        studies=mark_ancient(*FIGURE_MODULES),
        tables=list_reported_tables,
        numbers=NUMBERS,
    output:
        list_render_outputs("figures", "figures.json", *(f"{name}.pdf" for name in FIGURES)),
        [
            report(
                f"{RESULTS}/figures/{{key}}/{name}.svg",
                category="Figures",
                labels={"figure": name, "shows": figure.description},
            )
            for name, figure in FIGURES.items()
        ],
    log:
        RESULTS / "logs/render_figures/{key}.log",
    localrule: True
    params:
        # Only for the cache key: the HTML names each figure's module.
        settings=settings(
            modules=[path.relative_to(PACKAGE_DIRECTORY) for path in FIGURE_MODULES],
            versions=[version("matplotlib"), version("seaborn")],
        ),
        sources=lambda wildcards: [SOURCE_DIRECTORY / "figures.mplstyle"],
    shell:
        command(
            "studies",
            "tables",
            "numbers",
            params=["sources"],
            style_sheet=SOURCE_DIRECTORY / "figures.mplstyle",
        )


rule render_chapter:
    input:
        script=script("render_chapter.py"),
        numbers=NUMBERS,
        printed=PRINTED,
        figures=select_rule_outputs(rules.render_figures, "figures.json", "*.pdf", "*.svg"),
    output:
        report(f"{RESULTS}/chapter/{{key}}/chapter.pdf", category="Chapter"),
        list_render_outputs(
            "chapter",
            *(f"chapter.{suffix}" for suffix in ("tex", "bib", "bbl", "md", "html")),
            "fragment.tex",
            "fragment-preamble.tex",
            *IMAGE_COPY_NAMES,
            *LATEX_FILE_NAMES,
        ),
    log:
        RESULTS / "logs/render_chapter/{key}.log",
    localrule: True
    params:
        settings=settings(**CHAPTER_SETTINGS),
        # Not inputs, since Snakemake would read braces in a file name as wildcards.
        sources=lambda wildcards: [
            *SOURCE_FILES,
            *USER_IMAGES,
            *PACKAGE_DIRECTORY.glob("paper/filters/*.lua"),
            *PACKAGE_DIRECTORY.glob("paper/preambles/*"),
        ],
    shell:
        command(
            "numbers",
            "printed",
            "figures",
            params=["sources"],
            source=SOURCE_DIRECTORY,
            report=REPORT,
        )


# A separate rule, because converting its images would slow down every prose edit.
use rule render_chapter as render_docx with:
    output:
        list_render_outputs("docx", "chapter.docx"),
    log:
        RESULTS / "logs/render_docx/{key}.log",
    params:
        settings=settings(**CHAPTER_SETTINGS, word=True),
        sources=rules.render_chapter.params.sources,


rule render_arxiv:
    input:
        script=script("render_arxiv.py"),
        chapter=select_rule_outputs(
            rules.render_chapter,
            "chapter.tex",
            "*.bib",
            "*.bbl",
            "picture-*.pdf",
            *LATEX_FILE_NAMES,
        ),
        figures=select_rule_outputs(rules.render_figures, "*.pdf"),
    output:
        list_render_outputs("arxiv", "arxiv.tar.gz"),
    log:
        RESULTS / "logs/render_arxiv/{key}.log",
    localrule: True
    params:
        settings=settings(),
    shell:
        command("chapter", "figures")


def force_stale_notebook(wildcards):
    """Force the job if a file that a cell read has changed, which its key cannot cover."""
    if not hasattr(wildcards, "key"):  # the key is still being computed
        return []
    with exit_on_user_error():
        files = NotebookFiles(OUT, PublicationManifest(OUT).list_published_names())
        if files.has_changed_dependency(RESULTS / "notebook" / wildcards.key):
            snakemake_adapter.force_rule(workflow, "render_notebook")
    return []


rule render_notebook:
    input:
        script=script("render_notebook.py"),
        code=mark_ancient(SOURCE_DIRECTORY / "explore.py"),
        tokens=TOKENS,
        models=[*MODELS.values()],
        tables=list_reported_tables,
        dependencies=force_stale_notebook,
    output:
        list_render_outputs("notebook", "explore.ipynb", NOTEBOOK_DEPENDENCIES),
    log:
        RESULTS / "logs/render_notebook/{key}.log",
    localrule: True
    params:
        settings=settings(),
        sources=lambda wildcards: [SOURCE_DIRECTORY / "explore.py"],
    shell:
        command(
            "code",
            "tokens",
            "models",
            "tables",
            params=["sources"],
            source=SOURCE_DIRECTORY / "explore.py",
            out=OUT,
        )
