# Neither rule is part of `all`. They have no output, so each runs whenever it is requested.


rule readme:
    """Write the findings into README.md."""
    input:
        script=script("update_readme.py"),
        numbers=NUMBERS,
        printed=PRINTED,
    log:
        RESULTS / "logs/readme.log",
    localrule: True
    params:
        settings=settings(),
    shell:
        command(
            "numbers", "printed", output=None, readme=OUT / "README.md", source=SOURCE_DIRECTORY
        )


def find_unused_results(wildcards):
    build_publications(*RENDER_RULES)  # adds the current renderings to PLAN
    return PLAN.find_unused_directories()


rule prune:
    """Delete the results that this config and code do not use."""
    input:
        script=script("prune_results.py"),
        unused=find_unused_results,
    log:
        RESULTS / "logs/prune.log",
    localrule: True
    params:
        settings=settings(),
        # A param, not an input: Snakemake would train a missing input model.
        keep=lambda wildcards: [*MODELS.values()],
    shell:
        command("unused", params=["keep"], output=None, results=RESULTS)
