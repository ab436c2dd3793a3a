# English image captions into German, in half an hour on two CPU cores.
name: multi30k
data:
  train:
    source: ../../../shared/data/multi30k/train.en.gz
    target: ../../../shared/data/multi30k/train.de.gz
  validation:
    source: ../../../shared/data/multi30k/val.en.gz
    target: ../../../shared/data/multi30k/val.de.gz
  eval:
    source: ../../../shared/data/multi30k/test_2016_flickr.en.gz
    target: ../../../shared/data/multi30k/test_2016_flickr.de.gz
model:
  kind: transformer
  size: tiny
  max_minutes: 30
