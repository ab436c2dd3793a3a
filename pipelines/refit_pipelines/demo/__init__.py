"""`refit demo`: retraining stories, told with the commands that a user would run. It may import all but `cli`."""

import contextlib
import pkgutil
import tempfile
from pathlib import Path

from refit_models.core.errors import InputError
from refit_pipelines.demo.story import Story
from refit_pipelines.terminal.display import Terminal

STORIES = ("trees", "recommender", "transformer", "serving")


def tell(screen: Terminal, folder: Path | None) -> None:
    if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"--folder {folder} is not empty; name a new one.")
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="refit-demo-") as place:
        Path(place).mkdir(parents=True, exist_ok=True)
        story = Story(screen, Path(place).absolute(), kept=folder is not None)
        for name in STORIES:
            pkgutil.resolve_name(f"{__name__}.{name}:tell")(story)
        keeping = (
            f"The jobs, data and reports are in {folder}." if folder else "`refit demo --folder DIR` keeps the files."
        )
        story.say(f"That is all. {keeping} For your own data, start with `refit init FILE`.")
