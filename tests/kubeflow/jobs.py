"""A small job whose spans arrive one by one."""

import numpy as np

from tests.cli import write_job

ON_S3 = {"root": "s3://models/refit", "data": "s3://lake/shop"}


def add_span(folder, span, rows=1500):
    """`price` holds the text that Kubernetes and Argo rewrite in a pod's arguments."""
    random = np.random.default_rng(span)
    price, size = random.choice(["$", "$$", "{{x}}"], rows), random.normal(size=rows)
    bought = size + (price == "$") + random.normal(size=rows) / 2 > 0.3
    lines = [f"{p},{s:.4f},{'yes' if b else '$$'}" for p, s, b in zip(price, size, bought, strict=True)]
    (folder / f"day-{span}.csv").write_text("\n".join(["price,size,bought", *lines]) + "\n")


def shop_job(folder, **sections):
    data = {"train": "day-{SPAN}.csv", "replace": {"bought": {"$$": "no"}, "price": {"{{x}}": "$(HOME)"}}}
    model = {"kind": "gbdt", "label": "bought", "trees": 20, "max_depth": 3, "learning_rate": 0.3}
    return write_job(folder, "shop", **{"data": data, "model": model} | sections)
