"""A gradient and a hessian as one int64: g · 2³² + h, each a whole number of its channel's unit.

One addition then updates a histogram bin, and sums are exact, so they do not depend on their order or on the threads.
Units are as fine as the sum over all rows allows. Rounding is dithered, which leaves it without bias.
"""

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.kernels import kernel, summing_kernel

_MOST_ROWS = 1_500_000_000  # at which a typical row is already less than one unit


def choose_units(magnitudes: np.ndarray, rows: int) -> np.ndarray:
    """Units in which no sum over `rows` rows with these total magnitudes overflows 31 bits."""
    if not np.isfinite(magnitudes).all():
        raise InputError(
            "The gradients are no longer finite. Lower learning_rate or raise l2; check any custom loss, and scale "
            "down huge labels or weights."
        )
    if rows > _MOST_ROWS:
        raise InputError(f"A layer can sum {_MOST_ROWS:,} rows, not {rows:,}. Set examples_per_layer, or use fewer.")
    room = 0.999 * 2**31 - rows  # rounding adds less than one unit to each row
    return np.exp2(np.ceil(np.log2(np.maximum(magnitudes / room, 1e-36))))


def unpack(pairs: np.ndarray) -> np.ndarray:
    """The whole numbers (g, h), along a new last axis."""
    return (pairs + 2**31)[..., None].view(np.uint32)[..., ::-1].view(np.int32) ^ np.array([0, -(2**31)], np.int32)


@summing_kernel
def stage(gradients: np.ndarray, hessians: np.ndarray, staged: np.ndarray, start: int, magnitudes: np.ndarray) -> None:
    """Parks floats in the pairs' own memory, from row `start` on, and sums their magnitudes by channel."""
    for channel in range(len(gradients)):
        target, g_sum, h_sum = staged[channel, 2 * start :], 0.0, 0.0
        for i in range(gradients.shape[1]):
            g, h = gradients[channel, i], hessians[channel, i]
            target[2 * i], target[2 * i + 1] = g, h
            g_sum += abs(g)
            h_sum += abs(h)
        magnitudes[channel, 0], magnitudes[channel, 1] = g_sum, h_sum


@kernel
def pack(pairs: np.ndarray, start: int, stop: int, units: np.ndarray, salt: int) -> None:
    """Replaces the staged floats of some rows with their packed pairs."""
    for channel in range(len(pairs)):
        target, g_scale, h_scale = pairs[channel, start:stop], 1 / units[channel, 0], 1 / units[channel, 1]
        for i in range(len(target)):
            g, h = np.uint32(target[i]).view(np.float32), np.uint32(target[i] >> 32).view(np.float32)
            dither = (
                np.uint32((start + i + salt) * 0x9E3779B9) * 2.0**-32
            )  # multiples of the golden ratio spread evenly
            whole_g, whole_h = np.int32(np.floor(g * g_scale + dither)), np.int32(np.floor(h * h_scale + dither))
            target[i] = (np.int64(whole_g) << 32) + whole_h
