"""The `notify` section of a job."""

from __future__ import annotations

import os
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from refit_components.data.config import listed
from refit_models.core.config import Config


class NotifyConfig(Config):
    """Who is told how a run ended. Nothing here can fail a run or change a version."""

    webhook_env: str | None = None
    """The name of the environment variable that holds a webhook's URL. The URL is a secret, so no job holds it."""
    events: Annotated[tuple[Literal["promoted", "rejected", "failed"], ...], BeforeValidator(listed)] = (
        "promoted",
        "rejected",
        "failed",
    )
    """What the webhook is called for."""
    prometheus: str | None = None
    """A local file that every run rewrites, for the textfile collector of Prometheus's node exporter."""

    @field_validator("webhook_env")
    @classmethod
    def _a_name_not_a_url(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError("give the name of an environment variable, such as REFIT_WEBHOOK, and put the URL there")
        return name

    @field_validator("prometheus")
    @classmethod
    def _a_local_file(cls, path: str | None) -> str | None:
        if path is not None and "://" in path:
            raise ValueError("give the path of a local file, such as /var/lib/node_exporter/income.prom")
        return path

    def located(self, folder: str) -> NotifyConfig:
        """With its path made absolute. `folder` is what the job's paths start from."""
        if not self.prometheus:
            return self
        return self.model_copy(update={"prometheus": os.path.join(folder, os.path.expanduser(self.prometheus))})
