"""Gradient pairs: a row's gradient and hessian as one int64, g · 2³² + h, each a whole number of its channel's unit.

One addition then updates a histogram bin, and sums are exact, so they do not depend on their order or on the threads.
Units are as fine as the sum over all rows allows. Rounding is dithered, which leaves it without bias.

A round takes three steps: `stage` stores the floats and adds up their magnitudes, `choose_units` turns those into
units, and `pack` or `pack_sample` replaces the floats with pairs.
"""

import numpy as np

from refit_models.core.errors import InputError
from refit_models.gbdt.parallel import inlined, kernel, summing_kernel

_MOST_ROWS = 1_500_000_000  # at which a typical row is already less than one unit
_GOLDEN_RATIO = 0x9E3779B9  # its fractional part times 2³²; the multiples of that spread evenly
_GRADIENT_SHARE = 0.7  # of a row's chance to be sampled; the rest goes by its hessian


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
    # Powers of two, so that scaling is exact and a small change in the magnitudes seldom changes the units.
    return np.exp2(np.ceil(np.log2(np.maximum(magnitudes / room, 1e-36))))


def rounded(values: np.ndarray) -> np.ndarray:
    """The values to eight bits, so that a sum of floats hardly ever depends on how workers share the rows."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 256) / 256, exponents)


def sampling_rates(magnitudes: np.ndarray, rows: float, fraction: float) -> np.ndarray:
    """[channels, 2]: a row's chance to be sampled is the sum of its |g| and |h| times these, and at most 1.

    Chances that grow with the gradient give the sums the least variance (Ibragimov and Gusev 2019).
    """
    expected = fraction * rows * np.array([_GRADIENT_SHARE, 1 - _GRADIENT_SHARE]) / len(magnitudes)
    return np.divide(expected, rounded(magnitudes), out=np.zeros(magnitudes.shape), where=magnitudes > 0)


def unpack(pairs: np.ndarray) -> np.ndarray:
    """The whole numbers (g, h), along a new last axis."""
    shifted = pairs + 2**31  # g · 2³² + (h + 2³¹), whose lower half is never negative and so borrows nothing
    halves = shifted[..., None].view(np.int32)[..., ::-1]  # little-endian, so the upper half was the second
    return halves ^ np.array([0, -(2**31)], np.int32)  # flipping the sign bit takes 2³¹ off h again


@kernel
def hessian_of(pair: int) -> np.float64:
    """The whole number h of a pair, or of a sum of pairs."""
    return np.float64(np.int32(pair))


@kernel
def gradient_of(pair: int) -> np.float64:
    """The whole number g. Adding 2³¹ returns what a negative hessian borrowed from the upper half."""
    return np.float64(np.int32((pair + 2**31) >> 32))


@summing_kernel
def stage(
    gradients: np.ndarray,  # float32 [channels, rows of a span]
    hessians: np.ndarray,  # the same
    staged: np.ndarray,  # written: the pairs' own memory, as float32 [channels, 2 · rows]
    start: int,
    magnitudes: np.ndarray,  # written: [channels, 3], the sums of |g|, |h| and g²
) -> None:
    """Stores the floats from row `start` on, to wait there until the magnitudes of all rows give the units."""
    for channel in range(len(gradients)):
        target = staged[channel, 2 * start :]
        gradient_magnitude, hessian_magnitude, squares = 0.0, 0.0, 0.0
        for i in range(gradients.shape[1]):
            gradient, hessian = gradients[channel, i], hessians[channel, i]
            target[2 * i], target[2 * i + 1] = gradient, hessian
            gradient_magnitude += abs(gradient)
            hessian_magnitude += abs(hessian)
            squares += np.float64(gradient) * gradient
        magnitudes[channel, 0], magnitudes[channel, 1] = gradient_magnitude, hessian_magnitude
        magnitudes[channel, 2] = squares


@kernel
def pack(pairs: np.ndarray, start: int, stop: int, units: np.ndarray, salt: int) -> None:
    """Replaces the staged floats in `pairs[:, start:stop]` with packed pairs. `units` is [channels, 2]."""
    for channel in range(len(pairs)):
        target = pairs[channel, start:stop]
        gradient_scale, hessian_scale = 1 / units[channel, 0], 1 / units[channel, 1]
        for i in range(len(target)):
            target[i] = _packed(target[i], gradient_scale, hessian_scale, start + i + salt)


@kernel
def pack_sample(
    pairs: np.ndarray,
    start: int,
    stop: int,
    units: np.ndarray,
    salt: int,
    rates: np.ndarray,  # [channels, 2], from `sampling_rates`
    chances: np.ndarray,  # scratch: float32 [stop − start]
    sample: np.ndarray,  # written: uint32 [stop − start], the rows that were drawn
) -> int:
    """As `pack`, for a sample of the rows, whose count it returns. A pair is divided by its row's chance."""
    # A row's chance is Σ over the channels of |g| · rate + |h| · rate.
    for i in range(len(chances)):
        chances[i] = 0
    for channel in range(len(pairs)):
        staged = pairs[channel, start:stop]
        gradient_rate, hessian_rate = np.float32(rates[channel, 0]), np.float32(rates[channel, 1])
        for i in range(len(chances)):
            gradient, hessian = np.uint32(staged[i]).view(np.float32), np.uint32(staged[i] >> 32).view(np.float32)
            chances[i] += abs(gradient) * gradient_rate + abs(hessian) * hessian_rate
    # A hash of the row's position stands in for a random number, so the draw does not depend on the spans.
    for i in range(len(chances)):
        bits = np.uint32(np.uint32(start + i + salt) * np.uint32(_GOLDEN_RATIO))  # then MurmurHash3's finalizer
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        sample[i] = np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24) < chances[i]
    count = 0
    for i in range(len(chances)):  # without a branch: a row that was not drawn is overwritten by the next
        is_drawn = sample[i]
        sample[np.uint64(count)] = start + i
        count += is_drawn
    for channel in range(len(pairs)):
        target = pairs[channel]
        gradient_scale, hessian_scale = 1 / units[channel, 0], 1 / units[channel, 1]
        for i in range(count):
            row = sample[i]
            weight = max(1.0 / chances[np.uint64(row - start)], 1.0)
            target[row] = _packed(target[row], weight * gradient_scale, weight * hessian_scale, row + salt)
    return count


@inlined
def _packed(staged: int, gradient_scale: float, hessian_scale: float, position: int) -> np.int64:
    """The pair of two staged floats. floor(x + u) with u uniform in [0, 1) is x on average."""
    gradient, hessian = np.uint32(staged).view(np.float32), np.uint32(staged >> 32).view(np.float32)
    dither = np.uint32(position * _GOLDEN_RATIO) * 2.0**-32  # in [0, 1)
    whole_gradient = np.int32(np.floor(gradient * gradient_scale + dither))
    whole_hessian = np.int32(np.floor(hessian * hessian_scale + dither))
    return (np.int64(whole_gradient) << 32) + whole_hessian
