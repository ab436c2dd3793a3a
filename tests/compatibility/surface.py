"""Describes Refit's public surface as nested mappings, and says what one description has lost from another.

The surface is what the manual shows: commands, job keys and Python names. On a release's own code,
`python -m tests.compatibility.surface` writes it to `surface.yaml`.
"""

import enum
import inspect
import json
import pkgutil
import re
from importlib import metadata
from pathlib import Path

import pydantic
import typer
import yaml

from tests.cli import main, refit

FILE = Path(__file__).with_name("surface.yaml")
REQUIRED = "required"
_LOOKUP = "enqueue dequeue apply_gradients save restore write"
_ESTIMATOR = "fit predict contributions apply save load"
PYTHON_NAMES = {
    "refit_pipelines": {
        "run": "",
        "load": "",
        "Model": "predict explain",
        "InputError": "",
        "ChampionResolver": "",
        "RegistryPusher": "",
    },
    "refit_pipelines.testing": {"KindContract": "write_job starts_warm interrupted_at"},
    "refit_components": {"ExampleGen": "", "Slots": "", "Evaluator": ""},
    "refit_components.trainers": {
        f"{kind}.run_fn": "" for kind in ("gbdt", "embedding", "keras", "wals", "transformer")
    },
    "refit_components.plugin": {
        "InputSpec": "",
        "Kind": "",
        "KindEvaluator": "",
        "LabelledSplit": "",
        "Matching": "",
        "Metric": "",
        "ModelConfig": "",
        "PredictRequest": "",
        "Roles": "",
        "Scores": "",
        "StoredModel": "",
        "TabularConfig": "roles",
        "TrainingContext": "advance start_cold renumbering finish learnt_splits",
        "from_raw_scores": "",
        "serving_module": "",
        "tabular_kind": "",
    },
    "refit_models.slots": {"LabelledRows": "", "SlotLayout": "numbers", "SlotRows": "numbers", "SlotTensors": "number"},
    "refit_models.training.checkpoints": {"Checkpointer": ""},
    "refit_models.gbdt": {
        "BoostedTreesClassifier": f"{_ESTIMATOR} predict_proba",
        "BoostedTreesRegressor": _ESTIMATOR,
        "Ensemble": "",
        "TreeConfig": "",
        "contributions": "",
        "fit": "",
        "renumber": "",
    },
    "refit_models.embedding": {
        "EmbeddingConfigSpec": "table_configs feature_configs tpu_optimizer split classic_names",
        "Feature": "",
        "SparseLookup": _LOOKUP,
        "TPULookup": _LOOKUP,
        "Table": "",
        "export_factors": "",
    },
    "refit_models.optimizers": {"SGLD": "", "VariationalSGD": ""},
    "refit_models.transformer": {
        "Scorer": "scores statistics",
        "TransformerConfig": "",
        "Translator": "save load translate",
        "train": "",
    },
    "refit_models.wals": {
        "WALS": "fit start sweeps update save restore project_rows project_columns",
        "load_factors": "",
    },
}
"""By module, the names that the manual shows, each with the members that it shows."""
_NOT_CONSTRUCTED = {
    *("Model", "InputError", "KindContract", "InputSpec", "KindEvaluator", "Matching", "Metric", "PredictRequest"),
    *("Roles", "Scores", "StoredModel", "LabelledRows", "SlotLayout", "SlotRows", "SlotTensors", "Checkpointer"),
    *("Ensemble", "Translator", "TrainingContext"),
}
"""Classes whose constructors the manual does not show."""
_NOT_SHOWN = {
    "refit_components.ExampleGen": {"slices", "folder", "plan"},
    "refit_components.Slots": {"gated"},
    "refit_components.plugin.Kind": {"systems", "reference_rows"},
    "refit_components.plugin.from_raw_scores": {"link"},
    "refit_components.plugin.serving_module": {"chosen", "slots"},
    "refit_models.gbdt.fit": {"parent", "checkpoints", "group"},
    "refit_models.transformer.train": {"parent", "checkpoints", "tensorboard", "group"},
    "refit_models.wals.WALS": {"group"},
}
"""Optional parameters whose names the manual uses only for other things."""


def losses(released, current, place=()):
    """A line for each removal or change. An addition is no loss, unless old callers would now have to give it."""
    if not (isinstance(released, dict) and isinstance(current, dict)):
        # What callers had to give, they still may once it has a default.
        before = str(released).removesuffix(REQUIRED)
        is_eased = before != released and str(current).startswith((f"{before}= ", f"{before}optional"))
        return [] if released == current or is_eased else [f"{' > '.join(place)}: was {released!r}, is {current!r}"]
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
    from refit_models.transformer import TransformerConfig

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


def python_names():
    """The parameters of each function, class and method in `PYTHON_NAMES`. A name that leads nowhere is left out."""
    described = {}
    for module, names in PYTHON_NAMES.items():
        for name, members in names.items():
            try:
                target = pkgutil.resolve_name(f"{module}.{name}")
            except (ImportError, AttributeError):
                continue
            described[f"{module}.{name}"] = about = {} if name in _NOT_CONSTRUCTED else {"()": _parameters(target)}
            for member in members.split():
                if callable(found := getattr(target, member, None)):
                    about[f"{member}()"] = _parameters(found)
                elif hasattr(target, member):
                    about[member] = "ok"
            if hasattr(target, "SPEC_CLASS"):
                about["outputs"] = {key: each.type.TYPE_NAME for key, each in target.SPEC_CLASS.OUTPUTS.items()}
    return described


def _parameters(target):
    """Each parameter's position, unless it is keyword-only, and its default."""
    if inspect.isclass(target) and target.__init__ is pydantic.BaseModel.__init__:
        return {
            name: REQUIRED if field.is_required() else f"= {_literal(field.get_default(call_default_factory=True))}"
            for name, field in target.model_fields.items()
        }
    function = target.__init__ if inspect.isclass(target) and inspect.isfunction(target.__init__) else target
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


def signatures(folder):
    """The dtype and shape of each input and output of a SavedModel. -1 is any size."""
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.python.framework.dtypes import as_dtype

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


PARTS = {"commands": commands, "console scripts": console_scripts, "job keys": job_keys, "python": python_names}


def _record():
    """Of a Python name's optional parameters and outputs, only those that the manual names are a promise."""
    repository = Path(__file__).parents[2]
    pages = [repository / "README.md", *repository.glob("docs/**/*.md")]
    code = re.findall(r"```.*?```|`.*?`", "".join(page.read_text() for page in pages), re.DOTALL)
    shown = {*re.findall(r"\w+", " ".join(code)), "**"}
    described = {part: describe() for part, describe in PARTS.items()}
    for name, about in described["python"].items():
        kept = shown - _NOT_SHOWN.get(name, set())
        for member, found in about.items():
            if isinstance(found, dict):
                about[member] = {key: text for key, text in found.items() if key in kept or text.endswith(REQUIRED)}
    text = yaml.safe_dump(described, default_flow_style=None, sort_keys=False, width=116, allow_unicode=True)
    FILE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    _record()
