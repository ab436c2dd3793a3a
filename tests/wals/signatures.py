"""Calls a module's signatures as a client of its SavedModel would."""

import tensorflow as tf


def saved_signatures(module, signatures, folder):
    """A function from a signature's name and plain inputs to NumPy outputs."""
    tf.saved_model.save(module, str(folder), signatures)
    loaded = tf.saved_model.load(str(folder))

    def call(name, **inputs):
        signature = loaded.signatures[name]
        specs = signature.structured_input_signature[1]
        outputs = signature(**{key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()})
        return {key: value.numpy() for key, value in outputs.items()}

    return call
