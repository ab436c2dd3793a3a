# The fare of a Chicago taxi trip, from features of your own. City of Chicago, in the extract of TFX's examples.
# Put tfx/examples/chicago_taxi_pipeline/data/simple/data.csv of https://github.com/tensorflow/tfx, gzipped, in
# data/chicago-taxi/ beside this file.
name: taxi
data:
  train: data/chicago-taxi/data.csv.gz
model:
  kind: gbdt
  label: fare
  loss: absolute
  exclude: [tips]
  preprocessing: taxi_features:preprocessing_fn
