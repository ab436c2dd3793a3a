"""The base of every setting in Refit, shared by the job file, the components and the Python API."""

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
"""Released in format 1: a stored key outlives a change of its field's name, as that field's alias."""
