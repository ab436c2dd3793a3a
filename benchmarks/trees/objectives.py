"""Each named loss on two public tables, by its own metric, beside LightGBM with the same objective.

Refit has its defaults. LightGBM gets the better of its defaults and of early stopping at a learning rate of 0.05.
"""

from typing import Any

import lightgbm
import numpy as np

from benchmarks.trees.tables import Table, load
from refit_models.gbdt import BoostedTreesRegressor, TreeConfig
from refit_models.metrics.objectives import row_losses

VISITS = Table("AER", "NMES1988", "visits", "regression")
EXPENSES = Table("Ecdat", "MedExp", "med", "regression")
HOUSES = Table("mosaicData", "SaratogaHouses", "price", "regression")
CONCRETE = Table("modeldata", "concrete", "compressive_strength", "regression")
DOCTOR = Table("AER", "DoctorVisits", "visits", "regression")
# Refit's settings, LightGBM's, and the tables.
LOSSES: list[tuple[dict[str, Any], dict[str, Any], list[Table]]] = [
    ({"loss": "poisson"}, {"objective": "poisson"}, [VISITS, DOCTOR]),
    ({"loss": "tweedie"}, {"objective": "tweedie"}, [VISITS, EXPENSES]),
    ({"loss": "gamma"}, {"objective": "gamma"}, [HOUSES, CONCRETE]),
    ({"loss": "quantile", "quantile": 0.9}, {"objective": "quantile", "alpha": 0.9}, [EXPENSES, CONCRETE]),
    ({"loss": "absolute"}, {"objective": "l1"}, [DOCTOR, HOUSES]),
    ({"loss": "huber"}, {"objective": "huber", "alpha": 1.0}, [VISITS, CONCRETE]),
]


def peer_predictions(settings: dict[str, Any], x: Any, y: np.ndarray, test: Any) -> list[np.ndarray]:
    settings = settings | {"verbose": -1, "n_jobs": 1}
    held, slow = np.arange(len(y)) % 5 == 0, settings | {"learning_rate": 0.05}
    search = lightgbm.LGBMRegressor(n_estimators=2000, **slow)
    search.fit(
        x[~held], y[~held], eval_set=[(x[held], y[held])], callbacks=[lightgbm.early_stopping(40, verbose=False)]
    )
    models = lightgbm.LGBMRegressor(**settings), lightgbm.LGBMRegressor(n_estimators=search.best_iteration_, **slow)
    return [model.fit(x, y).predict(test) for model in models]


def main() -> None:
    for ours, theirs, tables in LOSSES:
        objective = TreeConfig(**ours).objective
        for table in tables:
            x, y, test, truth = load(table, shuffle=0)
            predictions = [
                BoostedTreesRegressor(**ours, threads=1).fit(x, y).predict(test),
                *peer_predictions(theirs, x, y, test),
            ]
            own, *peers = (row_losses(objective, truth, found).mean() for found in predictions)
            print(
                f"{objective.name:9} {table.item:15} {own:9.5g} / {min(peers):<9.5g} = {own / min(peers):.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
