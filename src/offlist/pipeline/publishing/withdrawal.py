"""Withdrawing published renderings whose inputs another target is about to replace."""

from pathlib import Path

from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.pipeline.publishing.manifest import PublicationManifest
from offlist.pipeline.publishing.publication import RenderStage
from offlist.plumbing.files import write_atomically
from offlist.plumbing.log import log_info

# By group, the checksum of each published file.
GroupChecksums = dict[str, dict[str, str]]


def compute_input_digests(stage: RenderStage, group_checksums: GroupChecksums) -> dict[str, str]:
    """Return a digest of each of `stage.input_groups` that `group_checksums` holds."""
    return {
        group: compute_digest(sorted(group_checksums[group].items()))
        for group in stage.input_groups
        if group in group_checksums
    }


def withdraw_stale_renderings(
    stages: list[RenderStage],
    new_checksums: GroupChecksums,
    out: Path,
    publication_manifest: PublicationManifest,
) -> None:
    """Remove the files of `stages` that were not rendered from the groups in `new_checksums`.

    `stages` is in topological order, so staleness propagates to dependent stages.
    """
    group_checksums = dict(new_checksums)
    for stage in (stage for stage in stages if stage.name not in new_checksums):
        manifest = publication_manifest.read_manifest(stage.name)
        is_current = manifest.get("inputs") == compute_input_digests(stage, group_checksums)
        if is_current:
            group_checksums[stage.name] = manifest["checksums"]
        withdrawn_paths, retained_paths = [], []
        for name, known_checksums in publication_manifest.get_versions(stage.name).items():
            if not (path := out / stage.directory / name).is_file():
                continue
            checksum = compute_file_checksum(path)
            is_edited = checksum not in known_checksums
            # Git or a crash can leave an earlier version beside a current manifest.
            if is_current and (is_edited or checksum == manifest["checksums"].get(name)):
                retained_paths.append(path)
                continue
            if is_edited:
                back_up_edited_file(path)
            path.unlink()
            withdrawn_paths.append(path)
        remedy = f"Run the target `{stage.target}` to render the current version."
        if withdrawn_paths:
            log_info(
                f"Withdrew {_join_paths(withdrawn_paths)}: rendered from other inputs. {remedy}"
            )
        if retained_paths and manifest.get("source_digest") != stage.source_digest:
            log_info(
                f"Out of date: {_join_paths(retained_paths)}: the source has changed. {remedy}"
            )


def back_up_edited_file(path: Path) -> None:
    """Copy `path` to <stem>.edited-<checksum><suffix> in the same directory."""
    back_up_file(path, path.with_stem(f"{path.stem}.edited-{compute_file_checksum(path)[:8]}"))


def back_up_file(path: Path, backup_path: Path) -> None:
    """Copy `path` to `backup_path`, or to a longer name if that holds different content."""
    content = path.read_bytes()
    # The user may have edited an earlier backup.
    while backup_path.exists() and backup_path.read_bytes() != content:
        backup_path = backup_path.with_stem(f"{backup_path.stem}-again")
    write_atomically(backup_path, content)
    log_info(f"{path} differs from every published version, so it is kept as {backup_path}.")


def _join_paths(paths: list[Path]) -> str:
    return ", ".join(map(str, paths))
