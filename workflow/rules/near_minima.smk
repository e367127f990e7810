rule tabulate_near_minima:
    input:
        script=script("near_minima/measure.py"),
        tokens=TOKENS,
        models=[MODELS[name] for name in SCANS],
        scans=[*SCANS.values()],
    output:
        tables(
            "near_minima",
            "near_minima.csv",
            "near_minima_counts.csv",
            "agreement.csv",
            "examples.json",
            "words.jsonl",
        ),
    log:
        RESULTS / "logs/tabulate_near_minima/{key}.log",
    benchmark:
        RESULTS / "benchmarks/tabulate_near_minima/{key}.tsv"
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=settings("search", "near_minima"),
    shell:
        command("tokens", "models", "scans", **DEVICE_OPTIONS)


rule near_minima:
    """Count the tokens whose energy is near the minimum."""
    input:
        study(rules.tabulate_near_minima),
