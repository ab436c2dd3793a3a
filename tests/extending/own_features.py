"""A user's module, which the tests put beside a job."""

import keras
import tensorflow as tf
import tensorflow_transform as tft
from own_helper import BUCKETS


def preprocessing_fn(inputs):
    return {
        "price": tft.scale_to_z_score(tf.math.log(inputs["unit price"])),
        "discount": inputs["discount"],
        "has discount": ~tf.math.is_nan(inputs["discount"]),
        "weekend": tft.bucketize(inputs["placed_weekday"], BUCKETS),
        "Region": tft.compute_and_apply_vocabulary(inputs["Region"], num_oov_buckets=1),
        "cross": tf.strings.join([inputs["Region"], inputs["noise"]], "/"),
        "tags": tft.compute_and_apply_vocabulary(inputs["tags"], vocab_filename="tags"),
        "size": inputs["size"] - tft.mean(inputs["size"]),
        "leak": tf.strings.length(inputs["returned"]),
        "returned": inputs["returned"],
    }


def misspelt(inputs):
    return {"price": inputs["prize"]}


def changes_the_label(inputs):
    return {"price": inputs["unit price"], "returned": tf.strings.upper(inputs["returned"])}


def with_a_lookup(slots):
    region = keras.layers.IntegerLookup(vocabulary=[2, 3, 4], output_mode="one_hot")(slots.inputs["Region"])
    units = keras.layers.Concatenate()([region, slots.inputs["price"], slots.embedded("tags", 2)])
    units = keras.layers.Dropout(0.1)(keras.layers.BatchNormalization(momentum=0.8)(units))
    return keras.Model({name: slots.inputs[name] for name in ("Region", "price", "tags")}, keras.layers.Dense(1)(units))
