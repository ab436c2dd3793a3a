"""A small translator, on generated station announcements."""

import csv
import itertools

from refit_pipelines.demo.story import Story

_JOB = """\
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


def tell(story: Story) -> None:
    with open(story.folder / "announcements.csv", "w", encoding="utf-8", newline="") as file:
        known = [pair for pair in _announcements().items() if pair[0] not in _UNSEEN]
        csv.writer(file).writerows([("english", "german"), *known])
    story.say("A Transformer learns to translate station announcements. They are generated, so BLEU comes easily.")
    story.write_job("announcements.yaml", _JOB)
    story.run("announcements.yaml")

    story.say(f"Two sentences that it has never seen: {' '.join(_UNSEEN)}")
    (story.folder / "new.txt").write_text("\n".join(_UNSEEN) + "\n")
    story.predict("announcements.yaml", "new.txt")
