"""The jobs of one config with their cache keys, and the table sets that they produce."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.pipeline.cache.keys import KEY_GLOB, compute_job_key, is_cached_result, is_source_file
from offlist.pipeline.cache.source_code import compute_module_digest, find_hashed_modules
from offlist.pipeline.publishing.table_sets import TableSet
from offlist.plumbing.bundle import BUNDLE_DIRECTORY, PACKAGE_DIRECTORY
from offlist.plumbing.schema import flatten_settings

# The name of the set of all tables that depend on trained models.
MODEL_TABLE_SET_NAME = "tables"


@dataclass(frozen=True)
class Job:
    """One planned job. Its outputs are in results/<stage>/<key>/."""

    stage: str
    inputs: list[Path]  # the script first
    settings: dict[str, Any]
    outputs: list[Path]

    @property
    def directory(self) -> Path:
        return self.outputs[0].parent


class Plan:
    """A registry of jobs, which the rule files fill while Snakemake parses them."""

    def __init__(self) -> None:
        self._jobs: dict[Path, Job] = {}
        self._studies: list[Job] = []
        self._on_request_stages: set[str] = set()

    def add_job(
        self,
        inputs: list[Path],
        settings: dict[str, Any],
        outputs: list[str],
        sources: Iterable[Path] = (),
    ) -> Job:
        """Compute a job's cache key, register the job and return it.

        Args:
            inputs: The script, then the other input files.
            settings: The values that the job receives through `--settings`.
            outputs: Path templates of the form results/<stage>/{key}/<name>.
            sources: The user's files, which are hashed by their bytes.
        """
        key = compute_job_key(inputs, settings, sources)
        paths = [Path(output.replace("{key}", key)) for output in outputs]
        job = Job(paths[0].parent.parent.name, inputs, settings, paths)
        self._jobs[job.directory] = job
        return job

    def add_study(self, job: Job, on_request: bool) -> None:
        """Register `job` as a study. With `on_request`, only its own target measures it."""
        self._studies.append(job)
        if on_request:
            self._on_request_stages.add(job.stage)

    def list_study_directories(self) -> list[Path]:
        """Return the source directory of each study."""
        return list(dict.fromkeys(job.inputs[0].parent for job in self._studies))

    def list_default_tables(self) -> list[Path]:
        """Return the outputs of the studies that are not `on_request`."""
        default_jobs = (job for job in self._studies if job.stage not in self._on_request_stages)
        return [path for job in default_jobs for path in job.outputs]

    def build_table_sets(self) -> list[TableSet]:
        """Group the studies' tables into sets.

        Studies that depend on trained models form one set. A study that is `on_request`, or that
        reads no cached result, forms its own.
        """
        jobs_by_set = defaultdict(list)
        for job in self._studies:
            is_separate_set = job.stage in self._on_request_stages or not any(
                map(is_cached_result, job.inputs)
            )
            jobs_by_set[job.stage if is_separate_set else MODEL_TABLE_SET_NAME].append(job)
        return [self._build_table_set(name, jobs) for name, jobs in jobs_by_set.items()]

    def find_unused_directories(self) -> list[Path]:
        """Return the result directories of this plan's stages whose keys are not in the plan."""
        stages = sorted({directory.parent for directory in self._jobs})
        stored_directories = (
            directory for stage in stages for directory in sorted(stage.glob(KEY_GLOB))
        )
        return [directory for directory in stored_directories if directory not in self._jobs]

    def _build_table_set(self, name: str, studies: list[Job]) -> TableSet:
        jobs = self._include_ancestors(studies)
        tables = [path for job in studies for path in job.outputs if path.suffix != ".jsonl"]
        return TableSet(
            name=name,
            key=compute_job_key(tables),
            made_from=_digest_key_components(jobs),
            tables=tables,
            models=[path for job in jobs if job.stage == "models" for path in job.outputs],
            on_request=name in self._on_request_stages,
        )

    def _include_ancestors(self, jobs: list[Job]) -> list[Job]:
        directories = [job.directory for job in jobs]
        for directory in directories:
            input_directories = dict.fromkeys(path.parent for path in self._jobs[directory].inputs)
            directories += [
                input_directory
                for input_directory in input_directories
                if input_directory in self._jobs and input_directory not in directories
            ]
        return [self._jobs[directory] for directory in directories]


def _digest_key_components(jobs: list[Job]) -> dict[str, str]:
    """Digest each module, file and setting in the keys of `jobs`, to explain a later mismatch."""
    digests_by_name: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        for module in find_hashed_modules(*filter(is_source_file, job.inputs)):
            digests_by_name[_get_portable_name(module)].add(compute_module_digest(module))
        for path in job.inputs:
            if not (is_source_file(path) or is_cached_result(path)):
                digests_by_name[path.name].add(compute_file_checksum(path))
        for name, value in flatten_settings(job.settings):
            digests_by_name[f"the setting {name}"].add(compute_digest(value))
    return {
        name: compute_digest(sorted(digests_by_name[name]))[:8] for name in sorted(digests_by_name)
    }


def _get_portable_name(module: Path) -> str:
    """Return a machine-independent name for `module`, the same in a clone and in a wheel."""
    if module.is_relative_to(BUNDLE_DIRECTORY / "scripts"):
        return module.relative_to(BUNDLE_DIRECTORY).as_posix()
    if module.is_relative_to(PACKAGE_DIRECTORY):
        return module.relative_to(PACKAGE_DIRECTORY.parent).as_posix()
    return module.name
