"""The JSON Schema of a job file, by which editors complete and check one."""

from __future__ import annotations

import typing
from typing import Any

from pydantic.json_schema import models_json_schema

from refit_components.data.config import ColumnType
from refit_components.kind import KINDS, kind_named
from refit_models.core.config import Config
from refit_pipelines.job.config import Job


def job_schema() -> dict[str, Any]:
    """Pydantic's, with the short forms that the settings also accept."""
    kinds = {name: kind_named(name).config for name in KINDS}
    roots: list[type[Config]] = [Job, *kinds.values()]
    references, schema = models_json_schema([(section, "validation") for section in roots])
    sections = schema["$defs"]
    for section in sections.values():
        for key in section.get("properties", {}).values():
            key.pop("title", None)
            forms = key.pop("anyOf", None) or (
                [{"type": key.pop("type"), "items": key.pop("items")}] if "items" in key else []
            )
            if forms:
                key["anyOf"] = forms + [
                    form["items"] for form in forms if "items" in form
                ]  # a list of one needs no brackets
    for config in kinds.values():
        section = sections[references[config, "validation"]["$ref"].rpartition("/")[2]]
        section["required"] = ["kind", *section.get("required", ())]
    sections["Source"] = {"anyOf": [{"type": "string"}, sections["Source"]]}
    separated = {"type": "object", "propertyNames": {"enum": ["list", "weighted", "vector"]}, "maxProperties": 1}
    sections["DeclaredType"] = {"anyOf": [{"enum": list(typing.get_args(ColumnType))}, separated]}
    job = sections.pop("Job")
    del sections["ModelConfig"]
    another = {"kind": {"type": "string", "not": {"enum": list(kinds)}}}
    plug_in = {"title": "a plug-in's keys", "type": "object", "properties": another, "required": ["kind"]}
    job["properties"]["model"] = {"oneOf": [*(references[config, "validation"] for config in kinds.values()), plug_in]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **job, "title": "Refit job", "$defs": sections}
