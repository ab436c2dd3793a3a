# Does a person earn more than 50K? UCI Adult (Becker and Kohavi, 1996; CC BY 4.0), doi:10.24432/C5XW20.
# Get adult.data and adult.test from https://archive.ics.uci.edu/dataset/2/adult and put them, gzipped or not,
# in data/adult/ beside this file.
name: adult
data:
  train: data/adult/adult.data*
  eval: {path: data/adult/adult.test*, skip_rows: 1}
  columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship, race, sex,
            capital_gain, capital_loss, hours_per_week, native_country, income]
  missing: ["?"]
  replace: {income: {">50K.": ">50K", "<=50K.": "<=50K"}}
model:
  kind: gbdt
  label: income
slices: [sex]
