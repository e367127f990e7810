rule scan_model:
    input:
        script=script("scan_model.py"),
        tokens=TOKENS,
        model=lambda wildcards: get_keyed_outputs(rules.train_model, model=wildcards.model)[0],
    output:
        RESULTS / "scans/{key}/{model}.safetensors",
    log:
        RESULTS / "logs/scan_model/{model}-{key}.log",
    benchmark:
        RESULTS / "benchmarks/scan_model/{model}-{key}.tsv"
    priority: 1
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=settings("search"),
    shell:
        command("tokens", "model", output="{output:q}", **DEVICE_OPTIONS)


RULE_COST_ESTIMATES["scan_model"] = 9
SCANNED_VARIANTS = {"main", *(name for name, variant in CONFIG.variants.items() if variant.scan)}
SCANS = {
    name: get_keyed_outputs(rules.scan_model, model=name)[0]
    for name in MODELS
    if ModelName.from_path(name).variant in SCANNED_VARIANTS
    and ModelName.from_path(name).arm != "collapsed"
}


rule tabulate_search:
    input:
        script=script("search/measure.py"),
        scans=[*SCANS.values()],
    output:
        tables("search", "coverage.csv", "search.csv"),
    log:
        RESULTS / "logs/tabulate_search/{key}.log",
    localrule: True
    params:
        settings=settings("search"),
    shell:
        command("scans")


rule tabulate_worth:
    input:
        script=script("search/token_frequency.py"),
        tokens=TOKENS,
        scans=[*SCANS.values()],
    output:
        tables("worth", "choices.csv", "random_word.csv"),
    log:
        RESULTS / "logs/tabulate_worth/{key}.log",
    localrule: True
    params:
        settings=settings("search"),
    shell:
        command("tokens", "scans")


rule search:
    """Score every token at each position, and compare the candidate list with the minimum."""
    input:
        study(rules.tabulate_search),
        study(rules.tabulate_worth),
