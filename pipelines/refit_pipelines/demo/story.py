"""What a demo story can do: speak, write files, and run Refit's commands on them."""

from __future__ import annotations

import io
import json
import shlex
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.padding import Padding
from rich.text import Text

from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from refit_pipelines.predict import stored_version
from refit_pipelines.predict.input_files import input_file
from refit_pipelines.predict.output import write_answers
from refit_pipelines.registry.registry import Registry
from refit_pipelines.runner.run import run_job
from refit_pipelines.terminal.display import Terminal
from refit_pipelines.terminal.summaries import show_history, show_run


@dataclass(frozen=True)
class Story:
    """File names are relative to `folder`."""

    screen: Terminal
    folder: Path
    kept: bool
    """Whether the files outlast the demo."""

    def say(self, text: str) -> None:
        self.screen.results.print(f"\n{text}", style="bold", soft_wrap=False)

    def write_job(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)
        self.screen.results.print(Padding(Text(f"# {name}\n{text.rstrip()}", "dim"), (1, 2, 0, 2), expand=False))

    def run(self, name: str, *overrides: str) -> dict[str, Any]:
        self._prompt("run", name, *(part for override in overrides for part in ("--set", override)))
        registry = self._registry(name)
        record = run_job(load_job(self.folder / name, overrides), str(self.folder), registry.root)
        show_run(self.screen.results, registry, record, paths=self.kept)
        return record

    def predict(
        self, name: str, rows: str, keep: Sequence[str] = (), top: int = 10, overrides: Sequence[str] = ()
    ) -> None:
        options = {"--keep": keep, "--top": [] if top == 10 else [str(top)], "--set": overrides}
        self._prompt(
            "predict",
            name,
            "--input",
            rows,
            *(part for flag, values in options.items() for value in values for part in (flag, value)),
        )
        job = load_job(self.folder / name)
        file = input_file(job, str(self.folder), str(self.folder / rows))
        with stored_version.stored_model(self._registry(name), None) as model:
            inputs, tables = stored_version.answers(job, model, [file], overrides, keep, top, explained=False)
            write_answers(tables, None, output := io.BytesIO(), inputs.lines)
        self.screen.results.print(output.getvalue().decode().rstrip())

    def request(self, name: str, row: Mapping[str, Any]) -> None:
        """Serves the job on loopback for as long as one request takes."""
        try:
            require_extra("serve")
        except InputError as error:
            self.screen.results.print(str(error))
            return
        from refit_pipelines.serving.server import serving

        with serving(load_job(self.folder / name), self._registry(name)) as url:
            body = json.dumps({"rows": [row]}, ensure_ascii=False)
            self._prompt("serve", name, "--port", url.rpartition(":")[2], after=" &")
            self.screen.results.print(f"$ curl {url}/predict --data {shlex.quote(body)}", style="cyan")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/predict", body.encode()) as response:
                self.screen.results.print(json.dumps(json.load(response), ensure_ascii=False))

    def history(self, name: str) -> None:
        self._prompt("history", name)
        show_history(self.screen.results, self._registry(name).records())

    def _registry(self, name: str) -> Registry:
        return Registry(str(self.folder / ".refit"), load_job(self.folder / name).name)

    def _prompt(self, *words: str, after: str = "") -> None:
        self.screen.results.print(f"\n$ refit {shlex.join(words)}{after}", style="cyan")
