"""`refit demo`: four short stories of retraining, told with the commands that a user would run."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import shlex
import tempfile
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.padding import Padding
from rich.text import Text
from sklearn.datasets import load_breast_cancer

from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.report.summaries import show_history, show_run
from refit_pipelines.report.terminal import Terminal
from refit_pipelines.runner.run import run_job
from refit_pipelines.serving import stored_version
from refit_pipelines.serving.batch import answers, input_file
from refit_pipelines.serving.output import write_answers


def run_demo(screen: Terminal, folder: Path | None) -> None:
    """Tells every story, in `folder` or else in a temporary one."""
    if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"--folder {folder} is not empty; name a new one.")
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="refit-demo-") as place:
        Path(place).mkdir(parents=True, exist_ok=True)
        story = Story(screen, Path(place).absolute(), kept=folder is not None)
        for tell in (_trees_story, _recommender_story, _translator_story, _serving_story):
            tell(story)
        keeping = (
            f"The jobs, data and reports are in {folder}." if folder else "`refit demo --folder DIR` keeps the files."
        )
        story.say(f"That is all. {keeping} For your own data, start with `refit init FILE`.")


@dataclass(frozen=True)
class Story:
    """What a story can do: speak, write files, and run Refit's commands. File names are relative to `folder`."""

    screen: Terminal
    folder: Path
    kept: bool
    """Whether the files outlast the demo."""

    def say(self, text: str) -> None:
        self.screen.results.print(f"\n{text}", style="bold", soft_wrap=False)

    def write_job(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text)
        self.screen.results.print(Padding(Text(f"# {name}\n{text.rstrip()}", "dim"), (1, 2, 0, 2), expand=False))

    def run(self, name: str, *overrides: str) -> None:
        """Shows and runs `refit run`."""
        self._prompt("run", name, *(part for override in overrides for part in ("--set", override)))
        registry = self._registry(name)
        record = run_job(load_job(self.folder / name, overrides), str(self.folder), registry.root)
        show_run(self.screen.results, registry, record, paths=self.kept)

    def predict(
        self, name: str, rows: str, keep: Sequence[str] = (), top: int = 10, overrides: Sequence[str] = ()
    ) -> None:
        """Shows and runs `refit predict` on the file `rows`."""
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
            inputs, tables = answers(job, model, [file], overrides, keep, top, explained=False)
            write_answers(tables, None, output := io.BytesIO(), inputs.lines)
        self.screen.results.print(output.getvalue().decode().rstrip())

    def request(self, name: str, row: Mapping[str, Any]) -> None:
        """Serves the job on loopback for as long as one request takes."""
        try:
            require_extra("serve")
        except InputError as error:
            self.screen.results.print(str(error))
            return
        from refit_pipelines.serving.listener import bound, url_of
        from refit_pipelines.serving.server import serving

        with bound() as listener, serving(load_job(self.folder / name), self._registry(name), listener):
            url = url_of(listener)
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


_TREES_JOB = """\
name: biopsies
data:
  train: night-{SPAN}.csv
  eval: holdout.csv
  window: 1
model:
  kind: gbdt
  label: diagnosis
  exclude: [patient]
"""


def _trees_story(story: Story) -> None:
    """Three nights of a classifier, on the Wisconsin breast cancer data that scikit-learn ships."""
    source, random = load_breast_cancer(as_frame=True), np.random.default_rng(0)
    table = source.data.assign(diagnosis=source.target_names[source.target]).rename_axis("patient")
    table = table.iloc[random.permutation(len(table))]
    holdout, known = table[:200], table[200:]
    holdout.to_csv(story.folder / "holdout.csv")

    story.say("Night 1. Boosted trees learn to tell benign from malignant biopsies (Wolberg, Street and Mangasarian).")
    known[:230].to_csv(story.folder / "night-1.csv")
    story.write_job("biopsies.yaml", _TREES_JOB)
    story.run("biopsies.yaml")

    story.say("Night 2. The export has grown. The new model is compared with the one in service, on the same rows.")
    known.to_csv(story.folder / "night-2.csv")
    story.run("biopsies.yaml")

    story.say("Night 3. A bad join has mixed up half of the labels. Nothing crashes, but the model is worse.")
    labels = known["diagnosis"].to_numpy().copy()
    labels[::2] = random.permutation(labels[::2])
    known.assign(diagnosis=labels).to_csv(story.folder / "night-3.csv")
    story.run("biopsies.yaml")
    story.history("biopsies.yaml")

    story.say("The champion goes on answering.")
    holdout[:4].drop(columns="diagnosis").to_csv(story.folder / "new.csv")
    story.predict("biopsies.yaml", "new.csv", keep=["patient"])


_RECOMMENDER_JOB = """\
name: shop
data:
  train: orders.csv
model:
  kind: wals
  row: customer
  column: product
  never_recommend: [postage]
"""
_HOBBIES = {
    "baking": "flour yeast whisk sieve scales apron cake-tin rolling-pin icing oven-glove",
    "camping": "tent stove torch compass flask mallet hammock sleeping-bag rucksack penknife",
    "cycling": "helmet pump bell saddle chain tyre pannier mudguard inner-tube bike-lock",
    "gardening": "spade rake hose seeds compost trowel shears flowerpot twine watering-can",
    "painting": "easel canvas palette brushes varnish charcoal gouache sketchbook pastels turpentine",
    "sewing": "needles thread thimble buttons pins zip linen bobbins tape-measure pincushion",
}
_CUSTOMERS = 600


def _orders() -> pd.DataFrame:
    """Generates a shop's orders.

    A customer buys each product of one hobby with probability 0.55, any other with 0.02, and always postage.
    """
    random = np.random.default_rng(0)
    products = np.array([names.split() for names in _HOBBIES.values()])
    own = np.arange(_CUSTOMERS)[:, None] % len(products) == np.arange(products.size) // products.shape[1]
    chances = np.column_stack([np.where(own, 0.55, 0.02), np.ones(_CUSTOMERS)])
    customers, bought = np.nonzero(random.random(chances.shape) < chances)
    return pd.DataFrame({"customer": customers + 1001, "product": np.append(products, "postage")[bought]})


def _recommender_story(story: Story) -> None:
    """A recommender for a shop, on generated orders."""
    orders = _orders()
    orders.to_csv(story.folder / "orders.csv", index=False)
    story.say(
        "A shop wants recommendations. Its orders are generated: each customer has a hobby, which no column names."
    )
    story.write_job("shop.yaml", _RECOMMENDER_JOB)
    story.run("shop.yaml")

    customer = orders[orders["customer"] == 1002]
    story.say(f"Customer 1002 has bought: {', '.join(customer['product'])}.")
    customer[["customer"]][:1].to_csv(story.folder / "customers.csv", index=False)
    story.predict("shop.yaml", "customers.csv", top=3)

    story.say("A visitor whom the model has never seen puts a spade and seeds in the basket.")
    (story.folder / "basket.csv").write_text("customer,product\nvisitor,spade\nvisitor,seeds\n")
    story.predict("shop.yaml", "basket.csv", top=3, overrides=["model.query=history"])


_TRANSLATOR_JOB = """\
name: announcements
data:
  train: announcements.csv
model:
  kind: transformer
  source: english
  target: german
  steps: 400
  width: 48              # far below `tiny`, as this language is
  filter: 96
  encoder_layers: 1
  decoder_layers: 1
  batch_tokens: 512
  learning_rate: 0.01
  warmup_steps: 40
  dropout: 0
"""
_VEHICLES = {"The train": "Der Zug", "The bus": "Der Bus", "The last train": "Der letzte Zug"}
_CITIES = {"Munich": "München", "Cologne": "Köln", "Vienna": "Wien", "Prague": "Prag", "Milan": "Mailand"}
_VERBS = {("to", "leaves"): ("nach", "fährt", "ab"), ("from", "arrives"): ("aus", "kommt", "an")}
_HOURS = {"two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs", "seven": "sieben"}
_UNSEEN = (
    "The last train to Munich leaves at half past four.",
    "The bus from Vienna arrives at quarter past six.",
)


def _announcements() -> dict[str, str]:
    """Generates every English announcement, with its German translation."""
    times = {}
    for (hour, stunde), (_, next_stunde) in itertools.pairwise(_HOURS.items()):
        times[f"{hour} o'clock"] = f"{stunde} Uhr"
        times[f"quarter past {hour}"] = f"Viertel nach {stunde}"
        times[f"quarter to {hour}"] = f"Viertel vor {stunde}"
        times[f"half past {hour}"] = f"halb {next_stunde}"
    pairs = {}
    for vehicle, city, (way, verb), time in itertools.product(_VEHICLES, _CITIES, _VERBS, times):
        richtung, stamm, partikel = _VERBS[way, verb]
        german = f"{_VEHICLES[vehicle]} {richtung} {_CITIES[city]} {stamm} um {times[time]} {partikel}."
        pairs[f"{vehicle} {way} {city} {verb} at {time}."] = german
    return pairs


def _translator_story(story: Story) -> None:
    """A small translator, on generated station announcements."""
    with open(story.folder / "announcements.csv", "w", encoding="utf-8", newline="") as file:
        known = [pair for pair in _announcements().items() if pair[0] not in _UNSEEN]
        csv.writer(file).writerows([("english", "german"), *known])
    story.say("A Transformer learns to translate station announcements. They are generated, so BLEU comes easily.")
    story.write_job("announcements.yaml", _TRANSLATOR_JOB)
    story.run("announcements.yaml")

    story.say(f"Two sentences that it has never seen: {' '.join(_UNSEEN)}")
    (story.folder / "new.txt").write_text("\n".join(_UNSEEN) + "\n")
    story.predict("announcements.yaml", "new.txt")


def _serving_story(story: Story) -> None:
    """A request to the trees of the first story."""
    story.say("Any of these champions answers over HTTP, and the server follows each promotion. A null is a gap.")
    biopsy = pd.read_csv(story.folder / "new.csv").iloc[0]
    story.request("biopsies.yaml", {name: cell if name.startswith("worst") else None for name, cell in biopsy.items()})
