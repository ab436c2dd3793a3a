# English image captions into German. Multi30k (Elliott, Frank, Sima'an and Specia, 2016; for research use).
# Get the files of data/task1/raw from https://github.com/multi30k/dataset and put them in data/multi30k/ beside
# this file.
name: multi30k
data:
  train: {source: data/multi30k/train.en.gz, target: data/multi30k/train.de.gz}
  validation: {source: data/multi30k/val.en.gz, target: data/multi30k/val.de.gz}
  eval: {source: data/multi30k/test_2016_flickr.en.gz, target: data/multi30k/test_2016_flickr.de.gz}
model:
  kind: transformer
  size: tiny
  max_minutes: 30
