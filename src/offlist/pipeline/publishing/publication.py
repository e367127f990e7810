"""Descriptions of what to publish, which the rules pass to the publishing job as settings."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from offlist.pipeline.publishing.table_sets import TableSet
from offlist.plumbing.files import NOTEBOOK_DEPENDENCIES, RENDER_RECORD_NAME
from offlist.plumbing.schema import Section

# Results that only other jobs read.
UNPUBLISHED_NAMES = (RENDER_RECORD_NAME, "printed.json", "figures.json", NOTEBOOK_DEPENDENCIES)


class RenderStage(Section):
    """What a rendering depends on, whether or not the current target publishes it."""

    name: str
    directory: Path  # below `out`
    target: str  # that publishes it
    input_groups: list[str]  # names of table sets and of earlier stages
    source_digest: str | None = None  # of the prose and the front matter


class Publication(Section):
    """A group of cached files that are copied together to one directory."""

    name: str
    folder: Path  # below `out`
    files: list[Path]
    # For a table set: the models that it depends on, and its manifest's file name and fields.
    models: list[Path] = Field(default_factory=list)
    manifest: str | None = None
    about: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def from_table_set(cls, table_set: TableSet, files: list[Path]) -> Self:
        """Return the publication of `table_set`, whose tables are copied from `files`."""
        return cls(
            name=table_set.name,
            folder=Path("report/data"),
            files=files,
            models=table_set.models,
            manifest=table_set.manifest,
            about={"key": table_set.key, "made_from": table_set.made_from},
        )

    def list_public_files(self) -> list[Path]:
        """Return the files to copy, omitting those that only other jobs read."""
        return [path for path in self.files if path.name not in UNPUBLISHED_NAMES]

    def list_file_names(self) -> list[str]:
        """Return the names of the published files, including the manifest."""
        names = [path.name for path in self.list_public_files()]
        return [*names, self.manifest] if self.manifest else names
