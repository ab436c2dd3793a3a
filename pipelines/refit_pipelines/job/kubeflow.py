"""Where and when a job runs on a cluster: its `kubeflow` section and its `schedule`.

A schedule is checked here and not by croniter, which reads another dialect than the cron that Kubeflow is given.
croniter 7.0 accepts `L`, `15W`, `1#2`, `R` and the backward range `5-3`, and takes `5-5` and `7-7` for `*`, so that
a weekly job would run every day.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, field_validator, model_validator

from refit_components.data.config import listed, refuse_credentials
from refit_models.core.config import Config

StepName = Literal["plan", "ingest", "statistics", "schema", "checks", "slots", "train", "evaluate", "commit"]
TRAINING_STEPS = ("train", "final-fit")
_NAME = r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?"
_SECRET_VARIABLE = re.compile(r"(^|_)(SECRET|TOKEN|PASSWORD|KEY|WEBHOOK)(_URL)?$", re.IGNORECASE)
_SHORTHANDS = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
# Each field of cron: its title, its lowest and highest number, and the names that stand for numbers.
_FIELDS = (("minute", 0, 59, ()), ("hour", 0, 23, ()), ("day", 1, 31, ()), ("month", 1, 12, _MONTHS))
_WEEKDAY = ("weekday", 0, 7, _WEEKDAYS)


def _like(pattern: str, remedy: str) -> Callable[[str], str]:
    """A validator for a pattern.

    Unlike pydantic's own, its message does not repeat the value, which may be a secret.
    """

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return check


def _cores(value: object) -> object:
    """Reads Kubernetes' 500m as 0.5."""
    return int(value[:-1]) / 1000 if isinstance(value, str) and re.fullmatch(r"\d+m", value) else value


def _bytes(value: object) -> object:
    """Spells Kubernetes' 8Gi as 8GiB, which pydantic reads."""
    return re.sub(r"(?<=[KMGT])(i?)$", r"\1B", value) if isinstance(value, str) else value


ObjectName = Annotated[str, AfterValidator(_like(_NAME, "use lower-case letters, digits and hyphens."))]
Location = Annotated[str, AfterValidator(refuse_credentials)]
Variable = Annotated[str, AfterValidator(_like(r"[A-Za-z_]\w*", "name an environment variable."))]
MountPath = Annotated[str, AfterValidator(_like(r"/[^/].*", "the key is where to mount it, such as /mnt/refit."))]
SecretKey = Annotated[
    str, AfterValidator(_like(rf"{_NAME}/[-.\w]+", "write SECRET/KEY: a Kubernetes Secret and one of its keys."))
]


class StepConfig(Config):
    """What a step's pod gets."""

    cpu: Annotated[float, BeforeValidator(_cores)] = Field(1, ge=0.001, le=1024)
    """Cores to request, such as 4 or 500m. There is no limit."""
    memory: Annotated[ByteSize, BeforeValidator(_bytes)] = ByteSize(4 << 30)
    """The request and the limit, such as 8Gi."""
    gpus: int = Field(0, ge=0, le=64)
    """GPUs to request."""
    tpus: int = Field(0, ge=0, le=256)
    """TPU chips to request."""
    accelerator: str | None = None
    """The resource that `gpus` or `tpus` counts. Default: nvidia.com/gpu or google.com/tpu."""
    retries: int = Field(1, ge=0, le=20)
    """How often a failed step starts again."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables. Their values are in the compiled pipeline."""
    secrets: dict[Variable, SecretKey] = Field(default_factory=dict)
    """For each environment variable, the SECRET/KEY that holds its value."""
    secret_files: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """For each folder, the Secret to mount there."""
    volumes: dict[MountPath, ObjectName] = Field(default_factory=dict)
    """For each folder, the PersistentVolumeClaim to mount there."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that the node must have."""
    tolerations: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Keys of the taints that the pod tolerates."""

    @field_validator("memory")
    @classmethod
    def _enough_memory(cls, memory: ByteSize) -> ByteSize:
        if memory < 10**9:
            raise ValueError("importing TFX alone takes 1 GB; write a size with its unit, such as 4Gi.")
        return memory

    @field_validator("env")
    @classmethod
    def _no_secrets(cls, env: dict[str, str]) -> dict[str, str]:
        for name in filter(_SECRET_VARIABLE.search, env):
            raise ValueError(f"{name} would be readable in the compiled pipeline; put it under `secrets`.")
        return env

    @model_validator(mode="after")
    def _one_accelerator(self) -> StepConfig:
        if self.gpus and self.tpus:
            raise ValueError("give `gpus` or `tpus`, not both.")
        return self


class KubeflowConfig(StepConfig):
    """Where a job runs on a cluster. The keys of a step hold for every step."""

    root: Location | None = None
    """The registry as the pods see it: a URL, or a path on one of `volumes`. `--root` overrides it."""
    data: Location | None = None
    """What the job's relative paths start from in the pods. Default: the job file's folder."""
    artifacts: Location | None = None
    """The bucket in which steps hand each other files (KFP's pipeline root). Default: the cluster's."""
    namespace: ObjectName | None = None
    """Your profile, on a Kubeflow with several users."""
    service_account: ObjectName | None = None
    """Of every step. Default: the cluster's."""
    image_pull_secret: ObjectName | None = None
    """The Secret for a private image registry."""
    workers: int = Field(1, ge=1, le=1024)
    """Pods that share the training. Each gets the settings of the step `train`."""
    staging: Location | None = None
    """Where `workers` get their inputs and keep checkpoints: a URL, or a ReadWriteMany volume. Default: the root."""
    start_minutes: float = Field(15, gt=0)
    """How long `train` waits for all its `workers` to start."""
    deadline_hours: float = Field(168, gt=0, le=24 * 365)
    """How long the `workers` may take, restarts included, before Kubernetes stops them."""
    steps: dict[StepName, StepConfig] = Field(default_factory=dict)
    """For each step, keys that override those above. Mappings are merged."""

    def step(self, name: str) -> StepConfig:
        """The settings of a step. `events` and `screen` have those of `ingest`, and `final-fit` those of `train`."""
        name = {"events": "ingest", "screen": "ingest", "final-fit": "train"}.get(name, name)
        settings = self.model_dump(include=set(StepConfig.model_fields))
        own = next((step.model_dump(exclude_unset=True) for key, step in self.steps.items() if key == name), {})
        if own.get("gpus") or own.get("tpus"):  # a step's accelerator replaces the section's, of either sort
            settings |= {"gpus": 0, "tpus": 0}
        merged = {key: settings[key] | value if isinstance(value, dict) else value for key, value in own.items()}
        return StepConfig.model_validate(settings | merged)


def checked_cron(schedule: str) -> str:
    """The schedule with single spaces. Raises a ValueError unless it is cron's five fields, or a shorthand."""
    fields = schedule.split()
    if schedule in _SHORTHANDS:
        return schedule
    if len(fields) != 5:
        raise ValueError('write cron\'s five fields (minute, hour, day, month, weekday), such as "0 3 * * *".')
    for text, field in zip(fields, (*_FIELDS, _WEEKDAY), strict=True):
        _values(text, *field)
    return " ".join(fields)


def kubeflow_cron(schedule: str) -> str:
    """A checked schedule in Kubeflow's dialect, which starts with a field for seconds, and whose Sunday is never 7."""
    if schedule in _SHORTHANDS:
        return schedule
    *fields, weekdays = schedule.split()
    if "7" in weekdays:
        weekdays = ",".join(map(str, sorted({day % 7 for day in _values(weekdays, *_WEEKDAY)})))
    return " ".join(["0", *fields, weekdays])


def _values(text: str, title: str, lowest: int, highest: int, names: tuple[str, ...]) -> set[int]:
    """The numbers that one field of a schedule stands for."""
    numbers = {spelling: n for n in range(lowest, highest + 1) for spelling in (str(n), f"{n:02}")}
    numbers |= {name: number for number, name in enumerate(names, lowest)}
    values: set[int] = set()
    for part in text.lower().split(","):
        # FIRST[-LAST][/STEP], where * is the whole range, and FIRST/STEP runs to the end of it.
        match = re.fullmatch(r"(\w+)(?:-(\w+))?(?:/([1-9][0-9]?))?", re.sub(r"^\*(?=/|$)", f"{lowest}-{highest}", part))
        first = numbers.get(match[1]) if match else None
        last = numbers.get(match[2] or (str(highest) if match[3] else match[1])) if match else None
        if not match or first is None or last is None or first > last:
            raise ValueError(f"{part!r} is no {title}; use *, {lowest} to {highest}, a range, a list or a /step.")
        values.update(range(first, last + 1, int(match[3] or 1)))
    return values
