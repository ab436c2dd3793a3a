# What is a house worth? California block groups of the 1990 census (Pace and Barry, 1997), in Aurélien Géron's edition.
# Get housing/housing.csv from https://github.com/ageron/data and put it, gzipped or not, in data/california-housing/
# beside this file.
name: housing
data:
  train: data/california-housing/housing.csv*
model:
  kind: gbdt
  label: median_house_value
slices: [ocean_proximity]
