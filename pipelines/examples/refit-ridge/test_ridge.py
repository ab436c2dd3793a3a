import numpy as np
import pandas as pd

from refit_pipelines.testing import KindContract


class TestRidge(KindContract):
    starts_warm = False

    def write_job(self, folder):
        random = np.random.default_rng(0)
        rows = pd.DataFrame({"area": random.uniform(20, 200, 1000), "town": random.choice(["a", "b", "c"], 1000)})
        rows["rent"] = 9 * rows["area"] + 300 * (rows["town"] == "a") + random.normal(0, 50, 1000)
        rows.loc[0, ["area", "rent"]] = None, 300
        rows.to_csv(folder / "flats.csv", index=False)
        (folder / "job.yaml").write_text("name: rents\ndata: {train: flats.csv}\nmodel: {kind: ridge, label: rent}\n")
        return folder / "job.yaml"
