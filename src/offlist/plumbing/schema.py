"""Field types and validation for YAML settings, with one-line error messages."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from offlist.plumbing.errors import OfflistError


class Section(BaseModel):
    """The base class of config sections: immutable, with no unknown keys, NaN or infinity."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True
    )


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _require_string(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError(
            "expected a string, but --config parses some strings as numbers or mappings; "
            "put it in quotes in a YAML file and pass that with --configfile"
        )
    return value


def _expand_path(path: str) -> str:
    if not path.strip():
        raise ValueError("expected a non-empty path")
    return str(Path(path).expanduser())


def _require_existing_path(path: str) -> str:
    if not Path(path).exists():
        raise ValueError(
            "no such file or directory; a relative path starts at the working directory"
        )
    return path


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("expected a Python encoding, such as cp1252 or utf-16") from None
    return name


def _require_unique_items(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("expected unique values")
    return values


UniqueItems = AfterValidator(_require_unique_items)
Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
DeviceName = Literal["auto", "cpu", "cuda"]
NonNegativeInt = Annotated[int, BeforeValidator(_reject_bool), Field(ge=0)]
PositiveInt = Annotated[int, BeforeValidator(_reject_bool), Field(ge=1)]


def limit_size(limit: int) -> Any:
    """Return a validator that rejects a number, or a list's length, above `limit`.

    It catches a mistyped size before a job exhausts the machine's memory or time.
    """

    def check_limit(value: Any) -> Any:
        if (len(value) if isinstance(value, list) else value) > limit:
            unit = " entries" if isinstance(value, list) else ""
            raise ValueError(f"the limit is {limit:,}{unit}")
        return value

    return AfterValidator(check_limit)


NonNegativeFloat = Annotated[float, BeforeValidator(_reject_bool), Field(ge=0)]
PositiveFloat = Annotated[float, BeforeValidator(_reject_bool), Field(gt=0)]
StrictString = Annotated[str, BeforeValidator(_require_string)]
PathString = Annotated[StrictString, AfterValidator(_expand_path)]
ExistingPath = Annotated[PathString, AfterValidator(_require_existing_path)]
Encoding = Annotated[StrictString, AfterValidator(_validate_encoding)]

SectionType = TypeVar("SectionType", bound=Section)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file `path`, or {} if the file is empty."""
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise OfflistError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise OfflistError(
            f"{path} holds a {type(content).__name__}, expected a mapping of `key: value` lines."
        )
    return content


def flatten_settings(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each leaf of the nested `values`, with `prefix` prepended."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def validate_settings(
    schema: type[SectionType], values: dict[str, Any], prefix: str = ""
) -> SectionType:
    """Return `values` as an instance of `schema`, or raise `OfflistError` for one invalid key.

    `prefix`, such as "variants.wider.", is prepended to the key in the message.
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelled key is reported as both unknown and missing. Prefer the unknown one.
        first_error = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    key = prefix + ".".join(str(part) for part in first_error["loc"] if part != "[key]")
    cause = first_error["msg"].removeprefix("Value error, ")
    if first_error["type"] == "extra_forbidden":
        valid_keys = _list_sibling_keys(schema, first_error["loc"])
        close_matches = difflib.get_close_matches(str(first_error["loc"][-1]), valid_keys, n=1)
        advice = (
            f"did you mean `{close_matches[0]}`?"
            if close_matches
            else f"use one of {', '.join(valid_keys)}."
        )
        if "." in str(first_error["loc"][-1]):
            advice = "write a nested key as in --config 'train={steps: 20}'."
        raise OfflistError(f"Config key `{key}` is unknown: {advice}")
    if first_error["type"] == "missing":
        raise OfflistError(f"Config key `{key}` is missing: add it.")
    if not key:
        raise OfflistError(f"Config key {cause}.")
    raise OfflistError(
        f"Config key `{key}` is {_format_truncated(first_error['input'])}: "
        f"{cause[0].lower()}{cause[1:]}."
    )


def _format_truncated(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:120]}…"


def _list_sibling_keys(schema: Any, location: tuple[int | str, ...]) -> list[str]:
    for part in location[:-1]:
        is_section = hasattr(schema, "model_fields")
        schema = schema.model_fields[part].annotation if is_section else get_args(schema)[-1]
    return list(schema.model_fields)
