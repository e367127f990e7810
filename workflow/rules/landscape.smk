rule tabulate_landscape:
    input:
        script=script("landscape/measure.py"),
        tokens=TOKENS,
        models=[*MODELS.values()],
    output:
        tables("landscape", "probes.csv", "position_shares.csv", "clouds.csv"),
    log:
        RESULTS / "logs/tabulate_landscape/{key}.log",
    benchmark:
        RESULTS / "benchmarks/tabulate_landscape/{key}.tsv"
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=settings("landscape"),
    shell:
        command("tokens", "models", **DEVICE_OPTIONS)


rule landscape:
    """Probe each model's energy landscape."""
    input:
        study(rules.tabulate_landscape),
