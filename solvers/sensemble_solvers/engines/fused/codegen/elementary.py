"""`exp`, `log`, `pow`, `sin`, `cos` and `tanh` across lanes.

Ordinary arguments take no branch. A lane with a rare one (negative, subnormal, huge) takes the
C library's answer, so special values are the C library's and no lane affects another.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..ir.code import Code
from ..ir.values import Lanes
from .polynomials import economise, polynomial

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


@dataclass(frozen=True)
class _Format:
    mantissa: int
    bias: int
    largest_angle: float
    ln2: tuple[float, float]
    """The first part is short enough that its product with an exponent is exact."""
    half_pi: list[float]
    exp: list[float]
    log: list[float]
    sin: list[float]
    cos: list[float]

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves that number in the lowest bits."""
        return 1.5 * 2.0**self.mantissa


@functools.cache
def _format(dtype: str) -> _Format:
    single = dtype == "float32"
    half_pi: list[float] = []
    for _ in range(3):
        half_pi.append(float(np.dtype(dtype).type(HALF_PI - sum(map(Fraction, half_pi)))))
    grid = 2**15 if single else 2**40
    ln2 = Fraction(round(LN2 * grid), grid)

    def fit(term: Callable[[int], Fraction], low: float, high: float, terms: int) -> list[float]:
        return economise([term(n) for n in range(terms + 4)], low, high, terms)

    def over_factorial(numerator: int, n: int) -> Fraction:
        return Fraction(numerator, math.factorial(n))

    return _Format(
        mantissa=np.finfo(dtype).nmant,
        bias=np.finfo(dtype).maxexp - 1,
        largest_angle=1e4 if single else 1e8,
        ln2=(float(ln2), float(LN2 - ln2)),
        half_pi=half_pi,
        # (exp(r) - 1 - r) / r^2, in r
        exp=fit(lambda n: over_factorial(1, n + 2), -0.34765625, 0.34765625, 5 if single else 10),
        # (2 atanh(s) - 2s) / s^3, in s^2
        log=fit(lambda n: Fraction(2, 2 * n + 3), 0, 0.029541015625, 3 if single else 7),
        # (sin(r) - r) / r^3 and (cos(r) - 1) / r^2, in r^2
        sin=fit(lambda n: over_factorial(-((-1) ** n), 2 * n + 3), 0, 0.625, 4 if single else 7),
        cos=fit(lambda n: over_factorial(-((-1) ** n), 2 * n + 2), 0, 0.625, 4 if single else 7),
    )


class Elementary:
    """Shares work between calls on one argument, so use one for each straight run of code."""

    def __init__(self, code: Code, dtype: str | None = None) -> None:
        """Another precision than the code's has only the functions that need no library."""
        self._code, self._format = code, _format(dtype or code.dtype)
        self._logarithms: dict[Lanes, tuple[Lanes, Lanes]] = {}
        self._quadrants: dict[Lanes, tuple[Lanes, Lanes, Lanes]] = {}

    def exp(self, x: Lanes) -> Lanes:
        code, limit = self._code, self._format.bias + self._format.mantissa + 2.0
        x = code.minimum(x.like(limit * math.log(2)), code.maximum(x.like(-limit * math.log(2)), x))
        n, rest = self._reduced_exp(x)
        # Two factors, so that overflow and gradual underflow come from the last product.
        half = self._nearest_whole(n, 0.5)
        return (rest + 1) * self._power_of_two(half) * self._power_of_two(n - half)

    def tanh(self, x: Lanes) -> Lanes:
        n, rest = self._reduced_exp(self._code.minimum(x.like(40), 2 * abs(x)))
        scale = self._power_of_two(n)
        expm1 = scale.times_plus(rest, scale - 1)
        return (expm1 / (expm1 + 2)).intrinsic("copysign", x)

    def log(self, x: Lanes) -> Lanes:
        zero = x.equals(0)
        usual = self._code.where(zero, -math.inf, self._logarithm(x)[0])
        return self._unless_rare(usual, self._is_normal(x) | zero, "log", x)

    def pow(self, x: Lanes, y: Lanes) -> Lanes:
        high, low = self._logarithm(x)
        product = y * high
        n, rest = self._reduced_exp(product, y.times_plus(low, y.exact_times_plus(high, -product)))
        scale = self._power_of_two(n)
        in_range = abs(product) < (self._format.bias - 3) * math.log(2)
        zero = x.reinterpret().equals(0) & (y > 0)
        usual = self._code.where(zero, 0, scale.times_plus(rest, scale))
        return self._unless_rare(usual, (self._is_normal(x) & in_range) | zero, "pow", x, y)

    def sin(self, x: Lanes) -> Lanes:
        sign = x.reinterpret() & x.like(-0.0).reinterpret()
        return self._wave((self._turned(x, 0).reinterpret() ^ sign).reinterpret(), "sin", x)

    def cos(self, x: Lanes) -> Lanes:
        return self._wave(self._turned(x, 1), "cos", x)

    def log_of_normal(self, x: Lanes) -> Lanes:
        return self._logarithm(x)[0]

    def sine_and_cosine(self, x: Lanes) -> tuple[Lanes, Lanes]:
        """Of an angle from 0 to a few turns."""
        return self._turned(x, 0), self._turned(x, 1)

    def from_library(self, name: str, *args: Lanes) -> Lanes:
        return self._code.library(name, *args)

    def _unless_rare(self, usual: Lanes, ordinary: Lanes, name: str, *args: Lanes) -> Lanes:
        code = self._code
        result = code.variable(usual)
        with code.when((~ordinary).any(), rarely=True):
            result.value = code.where(ordinary, usual, self.from_library(name, *args))
        return result.value

    def _is_normal(self, x: Lanes) -> Lanes:
        return (x >= 2.0 ** (1 - self._format.bias)) & (x < math.inf)

    def _nearest_whole(self, x: Lanes, factor: float) -> Lanes:
        return x.times_plus(factor, self._format.rounder) - self._format.rounder

    def _power_of_two(self, n: Lanes) -> Lanes:
        biased = (n + (self._format.rounder + self._format.bias)).reinterpret()
        return (biased << self._format.mantissa).reinterpret()

    def _reduced_exp(self, x: Lanes, tail: Lanes | float = -0.0) -> tuple[Lanes, Lanes]:
        """n and rest, such that exp(x + tail) is 2^n (1 + rest)."""
        high, low = self._format.ln2
        n = self._nearest_whole(x, 1 / math.log(2))
        r = n.times_plus(-high, x) + n.times_plus(-low, tail)
        return n, (r * r).times_plus(polynomial(r, self._format.exp), r)

    def _logarithm(self, x: Lanes) -> tuple[Lanes, Lanes]:
        """log(x) as a sum of two, for a positive normal x. `pow` needs the extra digits."""
        if x in self._logarithms:
            return self._logarithms[x]
        form = self._format
        # x is 2^n m, with m between sqrt(1/2) and sqrt(2).
        floor = x.like(math.sqrt(0.5)).reinterpret()
        shifted = x.reinterpret() + (x.like(1).reinterpret() - floor)
        m = ((shifted & ((1 << form.mantissa) - 1)) + floor).reinterpret()
        biased = (shifted >> form.mantissa) | x.like(form.rounder).reinterpret()
        n = biased.reinterpret() - (form.rounder + form.bias)
        # log(m) is 2 atanh(s), with s = (m - 1) / (m + 1).
        above, below = m - 1, m + 1
        inverse = 1 / below
        s = above * inverse
        s_error = (-s).times_plus(m - (below - 1), (-s).exact_times_plus(below, above)) * inverse
        square = s * s
        tail = s_error.times_plus(square.times_plus(2, 2), n * form.ln2[1])
        tail = (s * square).times_plus(polynomial(square, form.log), tail)
        whole = n * form.ln2[0]
        head = s.times_plus(2, whole)
        tail = tail + s.times_plus(2, whole - head)
        total = head + tail
        self._logarithms[x] = total, (head - total) + tail
        return self._logarithms[x]

    def _wave(self, usual: Lanes, name: str, x: Lanes) -> Lanes:
        return self._unless_rare(usual, abs(x) < self._format.largest_angle, name, x)

    def _turned(self, x: Lanes, quarters: int) -> Lanes:
        """sin(|x| + quarters * pi/2)."""
        form = self._format
        if x not in self._quadrants:
            r = abs(x)
            rounded = r.times_plus(2 / math.pi, form.rounder)
            for part in form.half_pi:
                r = (rounded - form.rounder).exact_times_plus(-part, r)
            self._quadrants[x] = rounded.reinterpret(), *self._sine_and_cosine(r)
        quadrant, sine, cosine = self._quadrants[x]
        quadrant = quadrant + quarters
        value = self._code.where((quadrant & 1).equals(0), sine, cosine)
        sign = (quadrant >> 1) << (8 * x.type.element_bytes - 1)
        return (value.reinterpret() ^ sign).reinterpret()

    def _sine_and_cosine(self, r: Lanes) -> tuple[Lanes, Lanes]:
        """For |r| up to a little over pi/4."""
        square = r * r
        sine = (r * square).times_plus(polynomial(square, self._format.sin), r)
        return sine, square.times_plus(polynomial(square, self._format.cos), 1)


def rough_power(x: Lanes, exponent: float) -> Lanes:
    """x^exponent within 10%, for |exponent| up to 1/2. A float's bits are nearly its logarithm."""
    code, one = x.code, 127 << 23
    bits = code.minimum(code.maximum(x.to("float"), 1e-36), 1e36).reinterpret()
    scaled = bits.to("float").times_plus(exponent, (1 - exponent) * (one - 0.045 * 2**23))
    return scaled.to("i32").reinterpret().to(x.type.element)
