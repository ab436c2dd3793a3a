"""The base of every setting in Refit, shared by the job file, the components and the Python API."""

from typing import Any

import pydantic


class Config(pydantic.BaseModel):
    """Frozen, typed settings that refuse unknown keys. A field's docstring is its reference entry."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        defer_build=True,
    )


RELEASED_KEYS = pydantic.ConfigDict(validate_by_name=True, serialize_by_alias=True)
"""The `model_config` of a class that has a `released_key`."""


def released_key(name: str) -> Any:
    """For `Annotated`. Released in format 1: a stored key outlives a change of its field's name."""
    return pydantic.Field(validation_alias=name, serialization_alias=name)


def added_key(**limits: Any) -> Any:
    """A field that is None by default, and then left out of a dump.

    So a key that is newer than a stored run changes neither its fingerprint nor that of its checkpoints.
    """
    return pydantic.Field(None, exclude_if=_is_none, **limits)


def _is_none(value: Any) -> bool:
    return value is None
