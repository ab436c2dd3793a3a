# How many stars will a user give a movie? MovieLens ml-latest-small (GroupLens; for research use).
# Unpack it into data/movielens-small/ beside this file, then run `python movielens_genres.py`, which adds each
# movie's genres to its ratings.
name: movielens
data:
  train: movielens.csv
  key: [userId, movieId]
  types: {genres: {list: "|"}}
model:
  kind: embedding
  label: rating
  exclude: [timestamp]
  tables:
    genres: {dimension: 8, combiner: mean}   # userId and movieId get tables with the defaults
