"""Merging of the config's sources: the defaults, the user's file and the overrides."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml

from offlist.pipeline.config.schema import Config
from offlist.plumbing.bundle import BUNDLE_DIRECTORY, resolve_resource
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import read_yaml, validate_settings

# Mappings of named entries, from which a config may select with a list of names.
COLLECTION_KEYS = ("arms", "controls", "variants", "settings", "goals")
# Inside a --config value, null arrives as a string.
NULL_STRING = "null"


def load_config(overrides: Mapping[str, Any] | None = None) -> Config:
    """Merge the bundled defaults, ./config/config.yaml and `overrides`, and validate the result.

    Later sources take precedence.
    """
    values = read_yaml(BUNDLE_DIRECTORY / "config/config.yaml")
    # An entry that the user deleted from their copy of the file must not be restored.
    values = _merge_settings(
        values, read_yaml(resolve_resource("config/config.yaml")), replace_collections=True
    )
    return validate_settings(Config, _merge_settings(values, overrides or {}))


def _merge_settings(
    base: Mapping[str, Any], overrides: Mapping[str, Any], replace_collections: bool = False
) -> dict[str, Any]:
    """Merge recursively. With `replace_collections`, a collection replaces the one in `base`."""
    merged = dict(base)
    for key, value in overrides.items():
        base_value = base.get(key)
        if key in COLLECTION_KEYS and isinstance(base_value, dict):
            merged[key] = _select_entries(key, base_value, value, replace_collections)
        elif isinstance(base_value, dict) and isinstance(value, Mapping):
            merged[key] = _merge_settings(base_value, value, replace_collections)
        else:
            merged[key] = None if value == NULL_STRING else value
    return merged


def _select_entries(
    key: str, entries: dict[str, Any], selection: Any, replace_collections: bool
) -> Any:
    """Apply `selection`, a list of names or a mapping, to `entries`. Null removes an entry."""
    if isinstance(selection, list):
        if unknown_names := [name for name in selection if str(name) not in entries]:
            raise OfflistError(
                f"Config key `{key}` lists {unknown_names[0]!r}: "
                f"expected one of {', '.join(entries)}. To add an entry, define it in a mapping."
            )
        return {name: entries[name] for name in selection}
    if not isinstance(selection, Mapping):
        return {} if selection in (None, NULL_STRING) else selection
    selected_entries = selection if replace_collections else _merge_settings(entries, selection)
    return {name: entry for name, entry in selected_entries.items() if entry is not None}


def format_rerun_command(config: Config) -> str:
    """Return the command that reproduces `config`, followed by any config file that it needs."""
    defaults = read_yaml(BUNDLE_DIRECTORY / "config/config.yaml")

    def diff_from_defaults(other_config: Config) -> dict[str, Any]:
        return _diff_settings(
            _dump_measurement_settings(validate_settings(Config, defaults)),
            _dump_measurement_settings(other_config),
        )

    command = "snakemake --cores 8"
    if not (overrides := diff_from_defaults(config)):
        return command
    for name in ("config/smoke.yaml", "config/full.yaml"):
        with suppress(OfflistError):  # a preset may not fit edited defaults
            if overrides == diff_from_defaults(
                validate_settings(
                    Config, _merge_settings(defaults, read_yaml(BUNDLE_DIRECTORY / name))
                )
            ):
                return f"{command} --configfile {name}"
    text = yaml.safe_dump(
        overrides, default_flow_style=None, sort_keys=False, width=40, allow_unicode=True
    )
    return f"{command} --configfile run.yaml\n# where run.yaml holds:\n{text.rstrip()}"


def _dump_measurement_settings(config: Config) -> dict[str, Any]:
    """Dump the keys that can change a measurement, with the corpus's name in place of its path."""
    values = config.model_dump(exclude={"out", "title", "authors", "date", "device", "threads"})
    values |= config.dump_without_labels() | {"corpus": config.corpus_name}
    values["variants"] |= config.dump_without_labels(on_request=True)["variants"]
    return values


def _diff_settings(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Return the overrides that turn `before` into `after`. A removed key maps to None."""
    overrides: dict[str, Any] = {key: None for key in before if key not in after}
    for key, value in after.items():
        if value != (base_value := before.get(key)):
            overrides[key] = (
                _diff_settings(base_value, value) if isinstance(base_value, dict) else value
            )
    return overrides
