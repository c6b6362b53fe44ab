"""Transcendental functions on vectors, each within a few units in the last place.

float64 serves to check other code, so where it would need a formula of its own, it calls the C
library instead.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from multiact.kernels.cpu.lanes import Lanes
from multiact.kernels.cpu.vectors import LANES


class _Format(NamedTuple):
    mantissa: int  # bits
    bias: int  # of the exponent
    exp_terms: int
    log_terms: int
    safe: float  # exp of this, and of its negative, are ordinary numbers


def _format(x: Lanes) -> _Format:
    return _Format(23, 127, 7, 5, 85.0) if x.is_float32 else _Format(52, 1023, 13, 11, 700.0)


def _split(x: Lanes, exact: bool) -> tuple[Lanes, Lanes]:
    """n and q, where exp(x) = 2ⁿ·(1 + q) and n is whole."""
    mantissa, _, terms, *_ = _format(x)
    rounder = 1.5 * 2**mantissa  # adding it leaves no bits for a fraction
    n = x.times_plus(1 / math.log(2), rounder) - rounder
    if exact:  # the leading part of ln 2 is so short that n times it needs no rounding
        rest = n.times_plus(2.1219444005469057e-4, n.times_plus(-0.693359375, x))
    else:
        rest = n.times_plus(-math.log(2), x)
    return n, rest.polynomial([1 / math.factorial(k) for k in range(1, terms + 1)]) * rest


def _power_of_two(n: Lanes) -> Lanes:
    mantissa, bias, *_ = _format(n)
    rounder: float = 1.5 * 2**mantissa  # which leaves the sum's whole part in the lowest bits
    return (n + (rounder + bias)).with_bits("shl", mantissa)


def exp(x: Lanes) -> Lanes:
    limit = 1.25 * _format(x).safe  # beyond it the result is 0 or infinite
    n, q = _split(x.clamped(-limit, limit), exact=True)
    half = (n * 0.5).call("floor")  # 2ⁿ itself may be out of range
    return (q + 1) * _power_of_two(half) * _power_of_two(n - half)


def expm1(x: Lanes) -> Lanes:
    _, bias, *_, safe = _format(x)
    n, q = _split(x.clamped(-safe, (bias + 1.25) * math.log(2)), exact=True)
    half = _power_of_two(n - 1)
    return (q.times_plus(half, half - 0.5) * 2).where(abs(x) < 2**-60, x)


def _bounded_expm1(x: Lanes) -> Lanes:
    """Cheaper than `expm1`, and always finite, for the functions that level off."""
    safe = _format(x).safe
    n, q = _split(x.clamped(-safe, safe), exact=False)
    scale = _power_of_two(n)
    return q.times_plus(scale, scale - 1)


def tanh(x: Lanes) -> Lanes:
    grown = _bounded_expm1(x + x)
    return grown / (grown + 2)


def sigmoid(x: Lanes) -> Lanes:
    value = x.like(1) / (_bounded_expm1(-x) + 2)
    return value.where(x < -1.25 * _format(x).safe, 0)


def log(x: Lanes) -> Lanes:
    mantissa, bias, _, terms, _ = _format(x)
    is_subnormal = x < 2.0 ** (1 - bias)
    normal = x.where(is_subnormal, x * 2.0**mantissa)
    # normal = 2ⁿ·m with m between 1 and 2, read from its bits, and then between √½ and √2.
    as_whole_number = (bias + mantissa) << mantissa
    n = normal.with_bits("lshr", mantissa).with_bits("or_", as_whole_number) - (2**mantissa + bias)
    m = normal.with_bits("and_", 2**mantissa - 1).with_bits("or_", bias << mantissa)
    n = n.where(is_subnormal, n - mantissa)
    n, m = n.where(m > math.sqrt(2), n + 1), m.where(m > math.sqrt(2), m * 0.5)
    s = (m - 1) / (m + 1)  # log m = 2·atanh s
    result = n.times_plus(
        math.log(2), s * (s * s).polynomial([2 / (2 * k + 1) for k in range(terms)])
    )
    result = x.where(x < math.inf, result)  # infinity and NaN are their own logarithms
    return result.where(x.compared("==", 0), -math.inf).where(x < 0, math.nan)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + x.like(0).where(abs(lost) < 1, lost)  # `lost` is NaN at both ends


def pow(base: Lanes, exponent: Lanes) -> Lanes:
    if not base.is_float32:
        return base.through_c_library("pow", exponent)
    # The error of the logarithm is multiplied by the exponent, so float32 would not do.
    size = exp(log(abs(base).widened()) * exponent.widened()).narrowed()
    size = size.where(exponent.compared("==", 0), 1).where(abs(base).compared("==", 1), 1)
    half = exponent * 0.5
    signed = size.where(half.call("floor") < half, -size)
    is_fraction = exponent.call("floor") < exponent
    undefined = size.where(base > -math.inf, math.nan)
    return size.where(base < 0, signed.where(is_fraction, undefined))


def sin(x: Lanes) -> Lanes:
    return _sine(x, "sin", shift=0.0)


def cos(x: Lanes) -> Lanes:
    return _sine(x, "cos", shift=0.5)


def _sine(x: Lanes, name: str, shift: float) -> Lanes:
    """sin(x + shift·π)"""
    if not x.is_float32:
        return x.through_c_library(name)
    builder, wide = x.builder, x.widened()
    turns = wide.times_plus(1 / math.pi, shift + 0.5).call("floor")
    leading = float(np.float32(math.pi))
    trailing = math.pi - leading + math.sin(math.pi)  # sin(math.pi) is what math.pi lacks of π
    angle = (turns - shift).times_plus(-trailing, (turns - shift).times_plus(-leading, wide))
    angle, half = angle.narrowed(), turns.narrowed() * 0.5
    angle = angle.where(half.call("floor") < half, -angle)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    result = cgutils.alloca_once(builder, x.code.type)
    builder.store((angle * (angle * angle).polynomial(series)).code, result)
    huge_lanes = builder.bitcast(abs(x) > 1e7, ir.IntType(LANES))
    with builder.if_then(cgutils.is_not_null(builder, huge_lanes), likely=False):
        near = Lanes(builder, builder.load(result))
        far = wide.through_c_library(name).narrowed()
        builder.store(near.where(abs(x) > 1e7, far).code, result)
    return Lanes(builder, builder.load(result))


def atan(x: Lanes) -> Lanes:
    if not x.is_float32:
        return x.through_c_library("atan")
    # The angle is measured from the nearest of 0, π/4 and π/2, so that the series is short.
    size = abs(x)
    middle, steep = size > math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    above = size.where(middle, size - 1).where(steep, -1)
    below = x.like(1).where(middle, size + 1).where(steep, size)
    start, t = x.like(0).where(middle, math.pi / 4).where(steep, math.pi / 2), above / below
    series = (t * t).polynomial([(-1) ** k / (2 * k + 1) for k in range(9)])
    return t.times_plus(series, start).call("copysign", x)


def erf(x: Lanes) -> Lanes:
    if not x.is_float32:
        return x.through_c_library("erf")
    size = abs(x).clamped(0, _ERF_IS_ONE)
    return _bounded_expm1(size * size.polynomial(_log_erfc_over_x())).call("copysign", x)


_ERF_IS_ONE = 4.0


@cache
def _log_erfc_over_x() -> list[float]:
    """A polynomial, fitted so that the relative error of erf is even."""
    x = _ERF_IS_ONE * (1 - np.cos(np.linspace(0.01, math.pi, 200))) / 2
    erfc = np.array([math.erfc(each) for each in x])
    weights = x * erfc / (1 - erfc)
    return [float(c) for c in np.polynomial.polynomial.polyfit(x, np.log(erfc) / x, 9, w=weights)]
