"""The base of every setting in Refit, shared by the job file, the components and the Python API."""

from typing import Any

import pydantic


class Config(pydantic.BaseModel):
    """Frozen, typed settings that refuse unknown keys. A field's docstring is its reference entry.

    A new key needs a default and nothing else: stored files that lack it still load, and a run's digests leave out
    every key that is at its default. A field with an `alias` is stored under that name.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,  # building every class's validator at import would slow the quick commands
    )


def optional() -> Any:
    """The default of a field that is None unless it applies, and is then not written.

    A pushed model is recognised by the digest of its files, so a new field must leave the others' files as they were.
    """
    return pydantic.Field(default=None, exclude_if=lambda value: value is None)
