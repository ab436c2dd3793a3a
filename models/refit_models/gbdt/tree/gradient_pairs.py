"""A gradient and a hessian as one int64: g · 2³² + h, each a whole number of its channel's unit.

One addition then updates a histogram bin, and sums are exact, so they do not depend on their order or on the threads.
Units are as fine as the sum over all rows allows. Rounding is dithered, which leaves it without bias.
"""

import numpy as np

from refit_models.errors import InputError
from refit_models.gbdt.parallel import kernel, summing_kernel

_MOST_ROWS = 1_500_000_000  # at which a typical row is already less than one unit
_GOLDEN_RATIO = 0x9E3779B9  # its fractional part times 2³²; the multiples of that spread evenly


def choose_units(magnitudes: np.ndarray, rows: int) -> np.ndarray:
    """Units in which no sum over `rows` rows with these total magnitudes [channels, 2] overflows 31 bits."""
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
    shifted = pairs + 2**31  # g · 2³² + (h + 2³¹), whose lower half is never negative and so borrows nothing
    halves = shifted[..., None].view(np.int32)[..., ::-1]  # little-endian, so the upper half was the second
    return halves ^ np.array([0, -(2**31)], np.int32)  # flipping the sign bit takes 2³¹ off h again


@summing_kernel
def stage(
    gradients: np.ndarray,  # float32 [channels, rows of a span]
    hessians: np.ndarray,  # the same
    staged: np.ndarray,  # written: the pairs' own memory, as float32 [channels, 2 · rows]
    start: int,
    magnitudes: np.ndarray,  # written: [channels, 2], the sums of |g| and |h|
) -> None:
    """Stores the floats from row `start` on, to wait there until the magnitudes of all rows give the units."""
    for channel in range(len(gradients)):
        target = staged[channel, 2 * start :]
        gradient_magnitude, hessian_magnitude = 0.0, 0.0
        for i in range(gradients.shape[1]):
            gradient, hessian = gradients[channel, i], hessians[channel, i]
            target[2 * i], target[2 * i + 1] = gradient, hessian
            gradient_magnitude += abs(gradient)
            hessian_magnitude += abs(hessian)
        magnitudes[channel, 0], magnitudes[channel, 1] = gradient_magnitude, hessian_magnitude


@kernel
def pack(pairs: np.ndarray, start: int, stop: int, units: np.ndarray, salt: int) -> None:
    """Replaces the staged floats in `pairs[:, start:stop]` with packed pairs. `units` is [channels, 2]."""
    for channel in range(len(pairs)):
        target = pairs[channel, start:stop]
        gradient_scale, hessian_scale = 1 / units[channel, 0], 1 / units[channel, 1]
        for i in range(len(target)):
            gradient = np.uint32(target[i]).view(np.float32)
            hessian = np.uint32(target[i] >> 32).view(np.float32)
            dither = np.uint32((start + i + salt) * _GOLDEN_RATIO) * 2.0**-32  # in [0, 1)
            whole_gradient = np.int32(np.floor(gradient * gradient_scale + dither))
            whole_hessian = np.int32(np.floor(hessian * hessian_scale + dither))
            target[i] = (np.int64(whole_gradient) << 32) + whole_hessian
