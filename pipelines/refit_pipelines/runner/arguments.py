"""What a runner gets."""

from dataclasses import dataclass
from pathlib import Path

from refit_pipelines.job.config import Job


@dataclass(frozen=True)
class RunArguments:
    job: Job
    root: str
    folder: str
    """What the job's paths start from."""
    work: Path
    """The run's own folder, which holds its plan."""
    artifacts: str
    """TFX's pipeline root."""
    workers: int
    started: float
