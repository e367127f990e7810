"""The files that ship with the package: the workflow, the configs and the chapter's source."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# In a wheel these files are inside the package; in a clone they are at the repository root.
BUNDLE_DIRECTORY = (
    PACKAGE_DIRECTORY / "bundle"
    if (PACKAGE_DIRECTORY / "bundle").is_dir()
    else PACKAGE_DIRECTORY.parents[1]
)


def resolve_resource(relative_path: str) -> Path:
    """Return `relative_path` if it exists, as after `offlist init`, or else the bundled copy."""
    local_path = Path(relative_path)
    return local_path if local_path.exists() else BUNDLE_DIRECTORY / relative_path
