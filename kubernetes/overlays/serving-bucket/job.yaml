name: income
data:
  train: s3://data/income/day-{SPAN}.csv # the server reads no data
model:
  kind: gbdt
  label: income
