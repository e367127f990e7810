# The config, and helpers shared by all rules. docs/rerunning.md explains cache keys.

import os
import sys
from functools import cache
from pathlib import Path

# In a clone, import the src/ beside this Snakefile, even if another offlist is installed.
if (SRC_DIRECTORY := Path(workflow.basedir, "src")).is_dir():
    sys.path.insert(0, str(SRC_DIRECTORY))
    os.environ.update(
        PYTHONPATH=f"{SRC_DIRECTORY}{os.pathsep}{os.getenv('PYTHONPATH', '')}".rstrip(os.pathsep)
    )
sys.dont_write_bytecode = True  # a dry run writes nothing

from offlist.pipeline import snakemake_adapter
from offlist.pipeline.config.loading import load_config
from offlist.pipeline.console import Console
from offlist.pipeline.cache.keys import KEY_PATTERN
from offlist.pipeline.plan import Plan
from offlist.pipeline.shell import command, serialize_settings
from offlist.pipeline.snakemake_adapter import exit_on_user_error
from offlist.plumbing.bundle import BUNDLE_DIRECTORY, PACKAGE_DIRECTORY
from offlist.model.model_name import ModelName

with exit_on_user_error():
    snakemake_adapter.check_invocation()
    CONFIG = load_config(config)
    DEFAULT_RUN_CONFIGS = CONFIG.build_run_configs()
    ON_REQUEST_RUN_CONFIGS = CONFIG.build_run_configs(on_request=True)
RUN_CONFIGS = DEFAULT_RUN_CONFIGS | ON_REQUEST_RUN_CONFIGS
snakemake_adapter.ignore_incomplete_markers(workflow)

OUT = Path(CONFIG.out)
RESULTS, REPORT = OUT / "results", OUT / "report"
DEVICE_OPTIONS = {"device": CONFIG.device, "threads": CONFIG.threads}
# Slurm uses `cpus_per_task` unchanged, while `threads` is capped by the submitting machine.
MODEL_RESOURCES = {
    "processors": CONFIG.threads,
    "cpus_per_task": CONFIG.threads,
    "gpu": int(CONFIG.device == "cuda"),
}
PLAN = Plan()
# By rule, a job's approximate relative duration, for the remaining time. The default is 1.
RULE_COST_ESTIMATES = {}
CONSOLE = Console(RULE_COST_ESTIMATES, REPORT)
LOG_FILTER = snakemake_adapter.LogFilter(CONSOLE, logger)


wildcard_constraints:
    key=KEY_PATTERN,


resource_scopes:
    processors="local",


def mark_ancient(*paths):
    """Return an input function for `paths` that ignores their mtimes: the key covers them."""
    return lambda wildcards: [ancient(str(path)) for path in paths]


def script(name):
    """Return the input for scripts/<name>, or for a study's module if `name` contains "/"."""
    return mark_ancient(
        (PACKAGE_DIRECTORY / "studies" if "/" in name else BUNDLE_DIRECTORY / "scripts") / name
    )


def settings(*sections, **values):
    """Serialize the named config `sections` and `values`. A job receives no other settings."""
    return serialize_settings(CONFIG.model_dump(include=set(sections)) | values)


def tables(stage, *names):
    """Return the output templates of a study's tables `names` and of its provenance record."""
    return [RESULTS / stage / "{key}" / name for name in (*names, f"{stage}.provenance.json")]


@cache
def plan_rule_job(rule, **wildcards):
    """Add the job of `rule` for `wildcards` to PLAN, once, and return it."""
    with exit_on_user_error():
        return snakemake_adapter.plan_job(PLAN, rule, **wildcards)


def get_keyed_outputs(rule, **wildcards):
    """Return the output paths of `rule` for `wildcards`, with the cache key filled in."""
    return plan_rule_job(rule, **wildcards).outputs


def study(rule, on_request=False):
    """Add the tables of `rule`, and its study's claims and figures, to the chapter.

    Return the tables' paths. With `on_request`, only the study's own target measures them.
    """
    PLAN.add_study(plan_rule_job(rule), on_request)
    return get_keyed_outputs(rule)
