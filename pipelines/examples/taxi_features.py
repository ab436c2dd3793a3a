"""The features of taxi.yaml: an ordinary tf.Transform function."""

import tensorflow as tf
import tensorflow_transform as tft


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    outputs = {f"{name}_z": tft.scale_to_z_score(inputs[name]) for name in ("trip_miles", "trip_seconds")}
    for name in ("pickup_latitude", "pickup_longitude", "dropoff_latitude", "dropoff_longitude"):
        outputs[f"{name}_bucket"] = tft.bucketize(inputs[name], 10)
    areas = [tf.strings.as_string(inputs[f"{end}_community_area"], precision=0) for end in ("pickup", "dropoff")]
    outputs["route"] = tf.strings.join(areas, " to ")
    outputs["company"] = inputs["company"]
    return outputs
