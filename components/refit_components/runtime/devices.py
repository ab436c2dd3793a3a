"""Stops training in a pod whose accelerator TensorFlow cannot use, as it would fall back to the CPU without a word."""

import os

from refit_models.core.errors import InputError

REQUIRED_DEVICE = "REFIT_REQUIRED_DEVICE"
"""The environment variable in which a compiled pipeline names what a step has asked for: GPU or TPU."""


def require_device() -> None:
    import tensorflow as tf

    if (device := os.environ.get(REQUIRED_DEVICE)) and not tf.config.list_physical_devices(device):
        raise InputError(
            f"This step asked for a {device}, and TensorFlow sees none. Use an image with the libraries for it, "
            f"or leave `{device.lower()}s` out of the job."
        )
