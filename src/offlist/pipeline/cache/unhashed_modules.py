"""The modules that no cache key covers, so that editing them reruns nothing.

Every other module is hashed. A module may be listed here only if it determines no measured value.
An entry also covers the modules below it. Keys do not follow the imports of a listed module.
"""

UNHASHED_MODULES = (
    # Delegates `Audit.plot` and `Audit.report` to the paper.
    "offlist.auditing.presentation",
    # Only rejects a corpus that is too small.
    "offlist.data.corpus_size",
    # Keys hold the checksum of the text that they return.
    "offlist.data.readers",
    # Keys hold the values of a job's settings.
    "offlist.pipeline.config",
    "offlist.pipeline.cache",
    "offlist.pipeline.job",
    "offlist.pipeline.publishing",
    # tests/test_plumbing.py compares what these write with stored samples.
    "offlist.plumbing.bundle",
    "offlist.plumbing.device",
    "offlist.plumbing.errors",
    "offlist.plumbing.files",
    "offlist.plumbing.log",
    "offlist.plumbing.requirements",
    "offlist.plumbing.schema",
    "offlist.plumbing.store",
)


def is_unhashed_module(module_name: str) -> bool:
    """Return whether the dotted `module_name` is a listed module or lies below one."""
    return any(f"{module_name}.".startswith(f"{entry}.") for entry in UNHASHED_MODULES)
