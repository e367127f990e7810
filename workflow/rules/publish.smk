# The targets that publish to report/ and figures/. No rule declares those files as outputs, so
# Snakemake never modifies them. A target's own job has no output, so it runs on every invocation.

from offlist.pipeline.publishing.manifest import PublicationManifest
from offlist.pipeline.publishing.publication import Publication, RenderStage
from offlist.pipeline.startup import lock_output_directory, set_job_environment
from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum


include: "render.smk"


RENDER_RULES = {
    "numbers": rules.render_numbers,
    "figures": rules.render_figures,
    "chapter": rules.render_chapter,
    "arxiv": rules.render_arxiv,
    "docx": rules.render_docx,
    "notebook": rules.render_notebook,
}
# By stage, in topological order: the target that publishes it, and the stages that it reads.
STAGE_GRAPH = {
    "numbers": ("figures", []),
    "figures": ("figures", ["numbers"]),
    "chapter": ("pdf", ["numbers", "figures"]),
    "arxiv": ("arxiv", ["numbers", "figures", "chapter"]),
    "docx": ("docx", ["numbers", "figures"]),
    "notebook": ("notebook", []),
}


def get_stage_directory(stage):
    return "figures" if stage == "figures" else "report"


def build_render_publication(stage, files):
    return Publication(name=stage, folder=get_stage_directory(stage), files=files)


@cache
def describe_render_stages():
    front_matter = CHAPTER_SETTINGS["front"]
    source_digest = compute_digest(
        settings(**front_matter), [*map(compute_file_checksum, [*SOURCE_FILES, *USER_IMAGES])]
    )
    return [
        RenderStage(
            name=stage,
            directory=get_stage_directory(stage),
            target=target,
            input_groups=[*(table_set.name for table_set in TABLE_SETS), *input_stages],
            source_digest=source_digest if stage in ("chapter", "arxiv", "docx") else None,
        )
        for stage, (target, input_stages) in STAGE_GRAPH.items()
    ]


def build_publications(*stages):
    """Return a Publication for each reported table set and for each of the render `stages`."""
    return [
        *(
            Publication.from_table_set(table_set, files)
            for table_set in TABLE_SETS
            if (files := select_reported_tables()[table_set.name])
        ),
        *(
            build_render_publication(stage, get_keyed_outputs(RENDER_RULES[stage]))
            for stage in stages
        ),
    ]


def list_possible_publications():
    """Return all publications of any target. Only their file names are valid, not their keys."""
    return [
        *(Publication.from_table_set(table_set, table_set.tables) for table_set in TABLE_SETS),
        *(build_render_publication(stage, [*rule.output]) for stage, rule in RENDER_RULES.items()),
    ]


def select_published_files(*stages):
    """Return an input function for the cached files of the reported tables and of `stages`."""
    return lambda wildcards: [path for group in build_publications(*stages) for path in group.files]


def build_publish_settings(*stages, product=None):
    """Return a params function for the settings of `publish_results`."""
    return lambda wildcards: settings(
        publications=list(map(dict, build_publications(*stages))),
        product=product,
        stages=list(map(dict, describe_render_stages())),
    )


PUBLISH_COMMAND = command(output=None, out=OUT)


rule figures:
    """The tables in report/data, report/numbers.json, report/claims.json and figures/."""
    input:
        script=script("publish.py"),
        files=select_published_files("numbers", "figures"),
    log:
        RESULTS / "logs/publish/figures.log",
    localrule: True
    params:
        settings=build_publish_settings("numbers", "figures"),
    shell:
        PUBLISH_COMMAND


rule pdf:
    """The figures, and the chapter as PDF, Markdown, HTML and LaTeX."""
    input:
        script=script("publish.py"),
        files=select_published_files("numbers", "figures", "chapter"),
    log:
        RESULTS / "logs/publish/pdf.log",
    localrule: True
    params:
        settings=build_publish_settings("numbers", "figures", "chapter", product="chapter.pdf"),
    shell:
        PUBLISH_COMMAND


rule chapter:
    """The same as pdf."""
    input:
        **rules.pdf.input,
    log:
        RESULTS / "logs/publish/chapter.log",
    localrule: True
    params:
        **rules.pdf.params,
    shell:
        PUBLISH_COMMAND


rule arxiv:
    """The chapter, and report/arxiv.tar.gz with its LaTeX and figures."""
    input:
        script=script("publish.py"),
        files=select_published_files("numbers", "figures", "chapter", "arxiv"),
    log:
        RESULTS / "logs/publish/arxiv.log",
    localrule: True
    params:
        settings=build_publish_settings(
            "numbers", "figures", "chapter", "arxiv", product="arxiv.tar.gz"
        ),
    shell:
        PUBLISH_COMMAND


rule docx:
    """The figures, and report/chapter.docx for Word."""
    input:
        script=script("publish.py"),
        files=select_published_files("numbers", "figures", "docx"),
    log:
        RESULTS / "logs/publish/docx.log",
    localrule: True
    params:
        settings=build_publish_settings("numbers", "figures", "docx", product="chapter.docx"),
    shell:
        PUBLISH_COMMAND


rule notebook:
    """Train here, and execute report/explore.ipynb on the first model."""
    input:
        [*MODELS.values()],
        tokens=TOKENS,
        script=script("publish.py"),
        files=select_published_files("notebook"),
    log:
        RESULTS / "logs/publish/notebook.log",
    localrule: True
    params:
        settings=build_publish_settings("notebook"),
    shell:
        PUBLISH_COMMAND


onstart:
    global OUTPUT_LOCK
    with exit_on_user_error():
        PublicationManifest(OUT).reject_foreign_files(list_possible_publications())
        OUTPUT_LOCK = lock_output_directory(OUT)
    set_job_environment()
    LOG_FILTER.start(workflow)


onsuccess:
    CONSOLE.finish(succeeded=True)


onerror:
    CONSOLE.finish(succeeded=False)
