"""Copying of cached results to their published paths, which git and the user also modify.

This is the last job of a target and runs on every invocation. It compares contents, not timestamps,
and no rule reads its output.
"""

import shutil
from collections.abc import Container
from pathlib import Path

from filelock import FileLock

from offlist.pipeline.cache.digests import compute_checksum, compute_file_checksum
from offlist.pipeline.cache.keys import KEY_GLOB
from offlist.pipeline.publishing.manifest import PublicationManifest
from offlist.pipeline.publishing.publication import Publication, RenderStage
from offlist.pipeline.publishing.withdrawal import (
    back_up_edited_file,
    back_up_file,
    compute_input_digests,
    withdraw_stale_renderings,
)
from offlist.plumbing.errors import REGENERATE_HINT, OfflistError
from offlist.plumbing.files import (
    FORMAT_VERSION,
    PROVENANCE_SUFFIX,
    RENDER_RECORD_NAME,
    read_json,
    remove_partial_files,
    serialize_json,
    write_atomically,
)
from offlist.plumbing.log import log_info
from offlist.plumbing.store import collect_weight_checksums


def publish_results(
    publications: list[Publication],
    product: str | None = None,
    stages: list[RenderStage] | None = None,
    *,
    out: Path,
) -> None:
    """Verify the cached files, withdraw stale renderings, and copy the files that differ.

    Args:
        publications: The groups of files to publish.
        product: The target's main file. If its format failed, raise after publishing the rest.
            A format failure of any other file is only logged.
        stages: Every rendering stage, including those that this target does not publish.
        out: The run's output directory.
    """
    # Each target has its own publishing job, and several may run concurrently.
    with FileLock(out / "results/publishing.lock"):
        _verify_publications(publications)
        publication_manifest = PublicationManifest(out)
        format_failures = _read_format_failures(publications)
        contents = {group.name: _read_contents(group, format_failures) for group in publications}
        checksums = {
            group: {name: compute_checksum(content) for name, content in files.items()}
            for group, files in contents.items()
        }
        # Withdraw first, so that a crash cannot leave stale renderings beside newer inputs.
        withdraw_stale_renderings(stages or [], checksums, out, publication_manifest)
        provenance = {
            stage.name: {
                "inputs": compute_input_digests(stage, checksums),
                "source_digest": stage.source_digest,
            }
            for stage in stages or []
        }
        write_count = 0
        for publication in publications:
            group = publication.name
            write_count += _sync_files(
                publication, contents[group], checksums[group], out, publication_manifest
            )
            publication_manifest.write_manifest(
                group, checksums[group], **provenance.get(group, {})
            )
        for publication in publications:
            _remove_earlier_renderings(publication)
    log_info(
        f"Published {write_count} new or changed files."
        if write_count
        else "All files are up to date."
    )
    for cause in dict.fromkeys(format_failures.values()):
        names = [name for name in format_failures if format_failures[name] == cause]
        log_info(f"{cause} So there is no {', '.join(names)}.")
    if product in format_failures:
        raise OfflistError(f"{product} could not be rendered. The other files are published.")


def _read_format_failures(publications: list[Publication]) -> dict[str, str]:
    """Return the cause of each format failure, by file name."""
    record_paths = (
        path for group in publications for path in group.files if path.name == RENDER_RECORD_NAME
    )
    return {
        name: cause
        for path in record_paths
        for name, cause in read_json(path).get("refused", {}).items()
    }


def _verify_publications(publications: list[Publication]) -> None:
    """Raise unless each file has its recorded checksum, and all share their weights and inputs."""
    files = [path for publication in publications for path in publication.files]
    models = [path for publication in publications for path in publication.models if path.exists()]
    checksums = {path.name: compute_file_checksum(path) for path in files}
    for path in (
        path for path in files if path.name.endswith((PROVENANCE_SUFFIX, RENDER_RECORD_NAME))
    ):
        record = read_json(path)
        for name, checksum in record["checksums"].items():
            if checksums[name] != checksum:
                raise OfflistError(
                    f"{path.parent / name} does not match its checksum in {path.name}. "
                    f"{REGENERATE_HINT}"
                )
        for name, checksum in record.get("inputs", {}).items():
            if checksums.get(name, checksum) != checksum:
                raise OfflistError(
                    f"{path.parent} was made from an earlier {name}. {REGENERATE_HINT}"
                )
    collect_weight_checksums([*models, *files])


def _read_contents(publication: Publication, format_failures: Container[str]) -> dict[str, bytes]:
    rendered_paths = (
        path for path in publication.list_public_files() if path.name not in format_failures
    )
    contents = {path.name: path.read_bytes() for path in rendered_paths}
    if publication.manifest:
        checksums = {name: compute_checksum(content) for name, content in contents.items()}
        manifest = {"format_version": FORMAT_VERSION, **publication.about, "checksums": checksums}
        contents[publication.manifest] = serialize_json(manifest).encode()
    return contents


def _sync_files(
    publication: Publication,
    contents: dict[str, bytes],
    checksums: dict[str, str],
    out: Path,
    publication_manifest: PublicationManifest,
) -> int:
    """Write changed files and delete obsolete ones, backing up edits. Return the write count."""
    group, directory = publication.name, out / publication.folder
    known_versions = publication_manifest.get_versions(group)
    # Record first, so that after a crash no published file is mistaken for the user's.
    publication_manifest.record_versions(group, checksums)

    write_count = 0
    for name, content in contents.items():
        path = directory / name
        remove_partial_files(path)
        existing_checksum = compute_file_checksum(path) if path.exists() else None
        if existing_checksum == checksums[name]:
            continue
        if existing_checksum and name not in known_versions:
            back_up_file(path, directory / "earlier" / name)
        elif existing_checksum and existing_checksum not in known_versions[name]:
            back_up_edited_file(path)
        write_atomically(path, content)
        write_count += 1
    for name in known_versions.keys() - contents.keys():
        if (path := directory / name).is_file():
            if compute_file_checksum(path) not in known_versions[name]:
                back_up_edited_file(path)
            path.unlink()
    return write_count


def _remove_earlier_renderings(publication: Publication) -> None:
    """Delete unedited cached renderings with other keys, which each prose edit would leave."""
    for current_directory in (
        path.parent for path in publication.files if path.name == RENDER_RECORD_NAME
    ):
        for record_path in current_directory.parent.glob(f"{KEY_GLOB}/{RENDER_RECORD_NAME}"):
            if record_path.parent != current_directory and _is_unedited(record_path):
                shutil.rmtree(record_path.parent)


def _is_unedited(record_path: Path) -> bool:
    recorded_checksums = read_json(record_path)["checksums"]
    output_paths = (path for path in record_path.parent.iterdir() if path != record_path)
    return all(
        path.is_file() and compute_file_checksum(path) == recorded_checksums.get(path.name)
        for path in output_paths
    )
