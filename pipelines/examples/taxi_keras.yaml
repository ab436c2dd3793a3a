# The same fares as in taxi.yaml, from a Keras model of your own.
name: taxi-keras
data:
  train: data/chicago-taxi/data.csv.gz
  types: {pickup_community_area: category, dropoff_community_area: category}
model:
  kind: keras
  build: taxi_model:build
  label: fare
  loss: absolute
  exclude: [tips]
