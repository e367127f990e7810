from offlist.data.readers import get_default_corpus_directory, read_corpus
from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.pipeline.cache.file_dependencies import list_declared_files

READ_OPTIONS = CONFIG.model_dump(include={"encoding", "text_field", "quoted"})
with exit_on_user_error():
    CORPUS = read_corpus(CONFIG.corpus, **READ_OPTIONS)


def serialize_corpus_requirements(*run_configs):
    """Serialize the corpus size that `run_configs` require, which is checked before training."""
    return settings(
        context=max(run_config.model.context for run_config in run_configs),
        batch_size=max(run_config.train.batch_size for run_config in run_configs),
        test_batches=CONFIG.landscape.batches,
        positions=CONFIG.search.positions,
    )


rule tokenize_corpus:
    input:
        script=script("tokenize_corpus.py"),
    output:
        RESULTS / "tokens/{key}/tokens.safetensors",
    log:
        RESULTS / "logs/tokenize_corpus/{key}.log",
    benchmark:
        RESULTS / "benchmarks/tokenize_corpus/{key}.tsv"
    params:
        settings=settings(
            "vocabulary", corpus_checksum=CORPUS.compute_checksum(), default=CORPUS.is_default
        ),
    shell:
        command(
            output="{output:q}",
            corpus=CONFIG.corpus or get_default_corpus_directory(),
            needs=serialize_corpus_requirements(*DEFAULT_RUN_CONFIGS.values()),
            **READ_OPTIONS,
        )


del CORPUS  # it holds the whole text
TOKENS = mark_ancient(*get_keyed_outputs(rules.tokenize_corpus))


def get_penalty_module(wildcards):
    name = RUN_CONFIGS[wildcards.model].penalty
    return [ancient(str(PACKAGE_DIRECTORY / f"penalties/{name}.py"))] if name else []


def list_penalty_files(wildcards):
    return list_declared_files(RUN_CONFIGS[wildcards.model].depends_on)


def get_training_settings(wildcards):
    values = RUN_CONFIGS[wildcards.model].model_dump()
    if paths := list_penalty_files(wildcards):
        # Only for the cache key. `sources` is unordered, and two of its files may share a name.
        values["depends_on"] = compute_digest([compute_file_checksum(path) for path in paths])
    return settings(**values)


# The longest jobs get the highest priority, so that short ones fill the end of the run.
rule train_model:
    input:
        script=script("train_model.py"),
        code=get_penalty_module,
        tokens=TOKENS,
    output:
        RESULTS / "models/{key}/{model}.safetensors",
    log:
        RESULTS / "logs/train_model/{model}-{key}.log",
    benchmark:
        RESULTS / "benchmarks/train_model/{model}-{key}.tsv"
    priority: 3
    threads: CONFIG.threads
    resources:
        **MODEL_RESOURCES,
    params:
        settings=get_training_settings,
        # Not inputs, since Snakemake would read braces in a file name as wildcards.
        sources=list_penalty_files,
        needs=lambda wildcards: serialize_corpus_requirements(RUN_CONFIGS[wildcards.model]),
    shell:
        command(
            "code", "tokens", output="{output:q}", params=["needs", "sources"], **DEVICE_OPTIONS
        )


RULE_COST_ESTIMATES["train_model"] = 22
MODELS = {name: get_keyed_outputs(rules.train_model, model=name)[0] for name in DEFAULT_RUN_CONFIGS}


rule tabulate_training:
    input:
        script=script("training/measure.py"),
        tokens=TOKENS,
        models=[*MODELS.values()],
    output:
        tables("training", "training.csv", "models.json", "corpus.json"),
    log:
        RESULTS / "logs/tabulate_training/{key}.log",
    localrule: True
    params:
        settings=settings("seeds", "vocabulary", "model", "train", **CONFIG.dump_without_labels()),
    shell:
        command("tokens", "models")


rule train:
    """Train every model, and tabulate its evaluations."""
    input:
        study(rules.tabulate_training),
        [*MODELS.values()],
        TOKENS,
