"""Writes movielens.csv for movielens.yaml: the ratings, with each movie's genres."""

from pathlib import Path

import pandas as pd

here = Path(__file__).parent
ratings, movies = (
    pd.read_csv(next((here / "data/movielens-small").glob(f"{name}.csv*"))) for name in ("ratings", "movies")
)
ratings.merge(movies[["movieId", "genres"]], how="left").to_csv(here / "movielens.csv", index=False)
