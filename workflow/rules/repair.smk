from offlist.studies.repair import select_searches


def select_model_searches(model):
    return select_searches(
        ModelName.from_path(model), CONFIG.search, CONFIG.repair, CONFIG.seeds[0]
    )


rule repair_model:
    input:
        script=script("repair/run_searches.py"),
        tokens=TOKENS,
        model=lambda wildcards: MODELS[wildcards.model],
    output:
        RESULTS / "repairs/{key}/{model}.safetensors",
    log:
        RESULTS / "logs/repair_model/{model}-{key}.log",
    benchmark:
        RESULTS / "benchmarks/repair_model/{model}-{key}.tsv"
    priority: 2
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=lambda wildcards: settings(
            repair=CONFIG.repair.model_dump(exclude={"arms"}),
            positions=CONFIG.search.positions,
            **select_model_searches(wildcards.model),
        ),
    shell:
        command("tokens", "model", output="{output:q}", **DEVICE_OPTIONS)


REPAIR_RESULTS = {
    name: get_keyed_outputs(rules.repair_model, model=name)[0]
    for name in SCANS
    if any(select_model_searches(name).values())
}


RULE_COST_ESTIMATES["repair_model"] = 20


rule tabulate_repair:
    input:
        script=script("repair/measure.py"),
        tokens=TOKENS,
        scans=[SCANS[name] for name in REPAIR_RESULTS],
        trials=[*REPAIR_RESULTS.values()],
    output:
        tables("repair", "searches.csv", "repair.csv"),
    log:
        RESULTS / "logs/tabulate_repair/{key}.log",
    localrule: True
    params:
        settings=settings("model", "search", "repair"),
    shell:
        command("tokens", "scans", "trials")


rule repair:
    """Try the searches that find the minimum without a scan."""
    input:
        study(rules.tabulate_repair),
