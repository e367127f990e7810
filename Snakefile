# corpus → tokens → models → tables → numbers → figures → chapter, each under its key in results/.
# A target's last job copies its results to report/ and figures/. `--list-rules` lists the targets.

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/search.smk"
include: "workflow/rules/near_minima.smk"
include: "workflow/rules/landscape.smk"
include: "workflow/rules/guided.smk"
include: "workflow/rules/primer.smk"
include: "workflow/rules/repair.smk"
include: "workflow/rules/designs.smk"
include: "workflow/rules/publish.smk"
include: "workflow/rules/maintenance.smk"


rule all:
    """Train and measure here, even if committed tables match, and render every format."""
    default_target: True
    input:
        PLAN.list_default_tables(),
        [*MODELS.values()],
        tokens=TOKENS,
        script=script("publish.py"),
        files=select_published_files(*RENDER_RULES),
    log:
        RESULTS / "logs/publish/all.log",
    localrule: True
    params:
        settings=build_publish_settings(*RENDER_RULES, product="chapter.pdf"),
    shell:
        PUBLISH_COMMAND
