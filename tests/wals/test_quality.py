import numpy as np
import pandas as pd

from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.interactions import InteractionLog, Interactions
from refit_models.recommender.top_k import find_hits, top_columns, user_metrics
from refit_models.recommender.training import train_recommender


def test_untuned_quality_on_movielens(shared_data):
    ratings = pd.read_csv(shared_data / "movielens-small/ratings.csv.gz", dtype=str)
    (rows, users), (columns, items) = pd.factorize(ratings.userId), pd.factorize(ratings.movieId)
    fifth, tenth = np.arange(len(rows)) % 5 == 4, np.random.default_rng(0).random(len(rows)) < 0.1
    train, validation, held = (
        Interactions.merge((len(users), len(items)), rows[mask], columns[mask])
        for mask in (~fifth & ~tenth, ~fifth & tenth, fifth & np.isin(columns, columns[~fifth]))
    )
    config = RecommenderConfig(row="user", column="movie", threads=1)
    model = train_recommender(config, InteractionLog(list(users), list(items), train, validation))
    scores = model.rows.lookup(users) @ model.columns.lookup(items).T
    ranked = top_columns(scores.__getitem__, train.seen + validation.seen, np.zeros(len(items), bool), 10)
    assert user_metrics(find_hits(ranked, held.liked), np.diff(held.liked.indptr))["ndcg"].mean() > 0.365
