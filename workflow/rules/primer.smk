rule tabulate_primer:
    input:
        script=script("primer/measure.py"),
    output:
        tables("primer", "primer.csv", "primer_surfaces.csv"),
    log:
        RESULTS / "logs/tabulate_primer/{key}.log",
    benchmark:
        RESULTS / "benchmarks/tabulate_primer/{key}.tsv"
    params:
        settings=settings("primer"),
    shell:
        command()


RULE_COST_ESTIMATES["tabulate_primer"] = 12


rule primer:
    """Check the background theory on toy models."""
    input:
        study(rules.tabulate_primer),
