"""Three nights of a classifier, on the Wisconsin breast cancer data that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_breast_cancer

from refit_pipelines.demo.story import Story

_JOB = """\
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


def tell(story: Story) -> None:
    source, random = load_breast_cancer(as_frame=True), np.random.default_rng(0)
    table = source.data.assign(diagnosis=source.target_names[source.target]).rename_axis("patient")
    table = table.iloc[random.permutation(len(table))]
    holdout, known = table[:200], table[200:]
    holdout.to_csv(story.folder / "holdout.csv")

    story.say("Night 1. Boosted trees learn to tell benign from malignant biopsies (Wolberg, Street and Mangasarian).")
    known[:230].to_csv(story.folder / "night-1.csv")
    story.write_job("biopsies.yaml", _JOB)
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
