name: income
data:
  train: /mnt/refit/data/day-{SPAN}.csv
  window: 7
model:
  kind: gbdt
  label: income
keep: 30
