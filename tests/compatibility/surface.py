"""Describes Refit's public surface as nested mappings, and says what one description has lost from another."""

import ast
import enum
import importlib
import inspect
import json
import pkgutil
import textwrap
import typing
from importlib import metadata
from pathlib import Path

import pydantic
import typer
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.dtypes import as_dtype

from refit_models.transformer import TransformerConfig
from tests.cli import main, refit

PACKAGES = ("refit_models", "refit_components", "refit_pipelines")
REQUIRED = "required"
_EVALUATION = "evaluation/evaluation.json"


def losses(released, current, place=()):
    """A line for each removal or change. An addition is no loss, unless old callers would now have to give it."""
    if not (isinstance(released, dict) and isinstance(current, dict)):
        return [] if released == current else [f"{' > '.join(place)}: was {released!r}, is {current!r}"]
    found = []
    for key, value in released.items():
        found += (
            losses(value, current[key], (*place, key)) if key in current else [f"{' > '.join((*place, key))}: gone"]
        )
    for key in current.keys() - released.keys():
        if isinstance(current[key], str) and current[key].endswith(REQUIRED):
            found.append(f"{' > '.join((*place, key))}: new, and required")
    return found


def commands():
    """Each command's flags, and its arguments by position."""
    described = {}
    for name, command in typer.main.get_command(inspect.getmodule(main).app).commands.items():
        described[name], position = {}, 0
        for parameter in command.params:
            traits = [
                *(["flag"] if getattr(parameter, "is_flag", False) else []),
                *(["repeatable"] if parameter.multiple or parameter.nargs == -1 else []),
                *([f"${parameter.envvar}"] if parameter.envvar else []),
                REQUIRED if parameter.required else f"= {_literal(parameter.default)}",
            ]
            if parameter.param_type_name == "argument":
                position += 1
                spellings = [f"argument {position}"]
            else:
                spellings = [*parameter.opts, *parameter.secondary_opts]
            described[name] |= dict.fromkeys(spellings, " ".join(traits))
    return described


def console_scripts():
    scripts = metadata.distribution("tfx-refit").entry_points.select(group="console_scripts")
    return {script.name: "callable" for script in scripts if callable(script.load())}


def job_keys():
    """By section, each key with its default, and the words that a key accepts. Class names play no part."""
    schema, described = refit("schema").json, {}

    def visit(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        for form in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            visit(form, path)
        for word in node.get("enum", ()):
            described.setdefault(f"{path} accepts", {})[str(word)] = "ok"
        for inner, suffix in (node.get("items"), ""), (node.get("additionalProperties"), ".*"):
            if isinstance(inner, dict):
                visit(inner, path + suffix)
        keys = node.get("properties", {})
        if path == "job.model" and keys:
            path = f"job.model[{keys['kind'].get('const', 'plug-in')}]"
        for key, about in keys.items():
            is_plain = not isinstance(about.get("default", {}), dict)  # a section's defaults are with its own keys
            default = f"= {json.dumps(about['default'])}" if is_plain else "optional"
            described.setdefault(path, {})[key] = REQUIRED if key in node.get("required", ()) else default
            visit(about, f"{path}.{key}")

    visit(schema, "job")
    for size in ("base", "big"):
        tiny, sized = TransformerConfig().model_dump(), TransformerConfig(size=size).model_dump()
        described[f"job.model[transformer] of size {size}"] = {
            key: sized[key] for key in tiny if sized[key] != tiny[key]
        }
    return described


def exported_names():
    """The dotted path of each name in any package's `__all__`."""
    packages = list(PACKAGES)
    for package in packages:
        modules = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
        packages += [module.name for module in modules if module.ispkg]
    return [
        f"{package}.{name}"
        for package in sorted(packages)
        for name in getattr(importlib.import_module(package), "__all__", ())
    ]


def python_names(paths):
    """What each dotted path leads to. One that leads nowhere is left out."""
    described = {}
    for path in paths:
        try:
            target = pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            continue
        if inspect.ismodule(target):
            runs = 'if __name__ == "__main__":' in inspect.getsource(target) or _has_main(target)
            described[path] = "runs with python -m" if runs else "module"
        elif inspect.isclass(target):
            described[path] = "TFX executor" if hasattr(target, "Do") else _class(target)
        else:
            described[path] = {"()": _parameters(target)} | _result(target)
    return described


def _has_main(module):
    return hasattr(module, "__path__") and Path(module.__path__[0], "__main__.py").exists()


def _is_ours(target):
    return inspect.isclass(target) and target.__module__.startswith(PACKAGES)


def _result(function):
    """The fields of a returned object, whose class need not have a public name."""
    returned = inspect.signature(function).return_annotation
    if isinstance(returned, str):
        returned = inspect.unwrap(function).__globals__.get(returned)
    return {"returns": dict.fromkeys(_attributes(returned), "ok")} if _is_ours(returned) else {}


def _class(cls):
    described = {}
    if issubclass(cls, Exception):
        described["is a"] = {base.__name__: "ok" for base in cls.__mro__ if base.__module__ == "builtins"}
    elif issubclass(cls, pydantic.BaseModel):
        described["()"] = {
            name: REQUIRED if field.is_required() else f"= {_literal(field.get_default(call_default_factory=True))}"
            for name, field in cls.model_fields.items()
        }
    elif not typing.is_typeddict(cls):
        described["()"] = _parameters(cls.__init__ if inspect.isfunction(cls.__init__) else cls)
    for name, member in _members(cls).items():
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            described[f"{name}()"] = _parameters(getattr(cls, name))
    if hasattr(cls, "SPEC_CLASS"):
        for side in ("PARAMETERS", "INPUTS", "OUTPUTS"):
            described[side.lower()] = {
                key: getattr(about.type, "TYPE_NAME", "value")
                + ("" if about.optional or side == "OUTPUTS" else f" {REQUIRED}")
                for key, about in getattr(cls.SPEC_CLASS, side).items()
            }
    if attributes := [name for name in _attributes(cls) if name not in getattr(cls, "model_fields", ())]:
        described["attributes"] = dict.fromkeys(attributes, "ok")
    return described


def _members(cls):
    """The public members that Refit defines, as opposed to those of Keras, pydantic, scikit-learn or TFX."""
    members = {name: member for base in reversed(cls.__mro__) if _is_ours(base) for name, member in vars(base).items()}
    special = ("__call__", "__len__", "__iter__", "__getitem__")
    return {name: member for name, member in members.items() if name in special or not name.startswith("_")}


def _attributes(cls):
    """Fields, properties, and whatever the methods assign to `self`."""
    names = {
        name for name, member in _members(cls).items() if isinstance(member, property) or hasattr(member, "attrname")
    }
    for base in filter(_is_ours, cls.__mro__):
        names |= inspect.get_annotations(base).keys()
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if assigned and getattr(node.value, "id", None) == "self":
                names.add(node.attr)
    return sorted(name for name in names if not name.startswith("_"))


def _parameters(function):
    """Each parameter's position, unless it is keyword-only, and its default."""
    described = {}
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described["*" if parameter.kind is parameter.VAR_POSITIONAL else "**"] = "ok"
            continue
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{position}. "
        default = REQUIRED if parameter.default is parameter.empty else f"= {_literal(parameter.default)}"
        described[parameter.name] = place + default
    return described


def _literal(value):
    """A default as JSON. An object's class has no public name, so settings show their values and the rest nothing."""

    def plain(other):
        if isinstance(other, pydantic.BaseModel):
            return other.model_dump(mode="json", exclude_defaults=True)
        if isinstance(other, enum.Enum):
            return other.value
        return str(other) if isinstance(other, Path) else "object"

    return json.dumps(value, default=plain)


def fields(documents):
    """For each object in some JSON documents, by its path, the type of each field."""
    described = {}

    def visit(value, path):
        if isinstance(value, list):
            for item in value:
                visit(item, f"{path}[]")
        elif isinstance(value, dict) and not path.endswith(".columns"):  # a figure's columns are prose
            for key, inner in value.items():
                known = described.setdefault(path, {})
                if known.get(key, "null") == "null":
                    known[key] = _JSON_TYPES[type(inner)]
                by_model_or_metric = path.endswith((".estimates", ".estimates.*", ".gaps"))
                visit(inner, f"{path}.{'*' if by_model_or_metric else key}")

    for document in documents:
        visit(document, "$")
    return described


_JSON_TYPES = {
    dict: "object",
    list: "list",
    str: "text",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def signatures(folder):
    """The dtype and shape of each input and output of a SavedModel. -1 is any size."""
    (graph,) = saved_model_pb2.SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes()).meta_graphs

    def tensors(side, suffix):
        return {
            name: f"{as_dtype(about.dtype).name} {_shape(about.tensor_shape)}{suffix}"
            for name, about in sorted(side.items())
        }

    return {
        name: {"inputs": tensors(signature.inputs, f" {REQUIRED}"), "outputs": tensors(signature.outputs, "")}
        for name, signature in sorted(graph.signature_def.items())
        if not name.startswith("__")
    }


def _shape(shape):
    return "of any shape" if shape.unknown_rank else f"({' '.join(str(axis.size) for axis in shape.dim)})"


def stored_by(job, records):
    """What the runs of a job left behind, given the `records` that they printed."""
    registry = job.parent / ".refit" / job.stem
    return {
        "run --json": fields(records),
        "history --json": fields([refit("history", job, "--json").json]),
        "log events": fields(_read(sorted(registry.glob("log/*.json")))),
        "evaluation.json": fields(_read(Path(each["saved_model"]).parent / _EVALUATION for each in records)),
        "signatures": signatures(records[0]["saved_model"]),
    }


def _read(paths):
    return [json.loads(path.read_bytes()) for path in paths]
