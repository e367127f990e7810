"""The commands `offlist run` and `offlist init`, which work in any directory."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from offlist.plumbing.bundle import BUNDLE_DIRECTORY, resolve_resource
from offlist.plumbing.errors import OfflistError

EDITABLE_DIRECTORIES = ("config", "report/source", "profiles/slurm")


def run_workflow(preset: str | None, arguments: list[str]) -> NoReturn:
    """Replace this process with Snakemake, run on the bundled workflow.

    Args:
        preset: The stem of a file in config/, such as "smoke", or None.
        arguments: Further command-line arguments for Snakemake.
    """
    if preset:
        preset_path = resolve_resource(f"config/{preset}.yaml")
        if not preset_path.is_file():
            raise OfflistError(
                f"Unknown preset {preset!r}: use smoke or full, "
                f"or create {Path('config', preset_path.name)}."
            )
        # Snakemake keeps only the last --configfile, so pass the preset and the user's in one.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--configfile", "--configfiles", nargs="+", action="extend", default=[])
        config_arguments, other_arguments = parser.parse_known_args(arguments)
        arguments = [
            *other_arguments,
            "--configfile",
            str(preset_path),
            *config_arguments.configfile,
        ]
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        str(BUNDLE_DIRECTORY / "Snakefile"),
    ]
    # Otherwise Snakemake uses ./profiles/default, which may belong to another workflow.
    command.append(f"--workflow-profile={BUNDLE_DIRECTORY / 'profiles/default'}")
    _check_cache_directory()
    os.execv(sys.executable, [*command, *arguments])


def _check_cache_directory() -> None:
    """Raise unless the user's cache directory is writable. Snakemake writes there at startup."""
    cache_directory = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_directory).close()
    except OSError as error:
        raise OfflistError(
            f"Cannot write to {cache_directory} ({error}): "
            "set XDG_CACHE_HOME to a writable directory."
        ) from error


def copy_editable_files() -> None:
    """Copy the bundled `EDITABLE_DIRECTORIES` to the working directory, keeping existing files."""
    for directory in EDITABLE_DIRECTORIES:
        for source in sorted((BUNDLE_DIRECTORY / directory).rglob("*.*")):
            target = source.relative_to(BUNDLE_DIRECTORY)
            if target.exists() or target.is_symlink():
                print(f"kept    {target}")
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            print(f"created {target}")
