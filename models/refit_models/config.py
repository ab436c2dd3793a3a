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
