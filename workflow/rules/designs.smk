# The variants that are measured only on request. The study's claims also cover all other variants.

DESIGN_MODELS = [
    get_keyed_outputs(rules.train_model, model=name)[0] for name in ON_REQUEST_RUN_CONFIGS
]


rule tabulate_designs:
    input:
        script=script("designs/measure.py"),
        tokens=TOKENS,
        models=DESIGN_MODELS,
        scans=[
            get_keyed_outputs(rules.scan_model, model=name)[0] for name in ON_REQUEST_RUN_CONFIGS
        ],
    output:
        tables(
            "designs",
            "designs.training.csv",
            "designs.probes.csv",
            "designs.position_shares.csv",
            "designs.coverage.csv",
            "designs.search.csv",
            "designs.near_minima.csv",
            "designs.models.json",
        ),
    log:
        RESULTS / "logs/tabulate_designs/{key}.log",
    benchmark:
        RESULTS / "benchmarks/tabulate_designs/{key}.tsv"
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=settings(
            "search",
            "near_minima",
            "landscape",
            designs=CONFIG.dump_without_labels(on_request=True)["variants"],
        ),
    shell:
        command("tokens", "models", "scans", **DEVICE_OPTIONS)


rule designs:
    """Train and measure the variants that are `on_request`. No other target does."""
    input:
        study(rules.tabulate_designs, on_request=True),
