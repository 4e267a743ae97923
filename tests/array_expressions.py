"""Seeded random expressions of arrays, whose text Python can also evaluate with NumPy or JAX."""

import math

import numpy as np
from scipy import sparse

LENGTHS = (1, 2, 3, 5, 9, 17, 20)
FUNCTIONS = ("tanh({})", "sin({})", "exp(-({})**2)", "sqrt(1 + ({})**2)", "arctan({})", "-({})")


class Generator:
    """It makes up arrays as it needs them, and uses those that it was given where they fit."""

    def __init__(self, seed, given):
        self.random, self.given = np.random.default_rng(seed), given
        self.arrays, self.matrices = {}, {}

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def leaf(self, shape):
        if self.random.random() < 0.6:
            name = self.pick(list(self.given))
            if self.given[name] == shape:
                return name
            size, own = math.prod(shape), math.prod(self.given[name])
            parts = ", ".join([f"reshape({name}, -1)"] * -(-size // own))
            if size <= 8 * own:
                return (
                    f"reshape(concatenate([{parts}])[-{size}:], {shape})"
                    if shape
                    else f"mean({name})"
                )
        self.arrays[name := f"p{len(self.arrays)}"] = self.random.uniform(-1, 1, shape)
        return name

    def expression(self, shape, depth):
        if depth == 0:
            return self.leaf(shape)
        n, axis = self.pick(LENGTHS), int(self.random.integers(len(shape) or 1))

        def inner(other=shape):
            return self.expression(tuple(other), depth - 1)

        def along(length):
            return inner((*shape[:axis], length, *shape[axis + 1 :]))

        forms = [
            lambda: self.pick(FUNCTIONS).format(inner()),
            lambda: f"({inner()} {self.pick('+-*')} {inner()})",
            lambda: f"({inner()} / (2 + ({inner([self.pick([1, d]) for d in shape[axis:]])})**2))",
            lambda: f"({inner(())} * {inner()})",
        ]
        if math.prod(shape) * n < 2000 and len(shape) < 3:
            wider, cut = (*shape[:axis], n, *shape[axis:]), ":, " * axis
            forms += [
                lambda: f"mean({inner(wider)}, {axis})",
                lambda: f"({inner(wider)})[{cut}{self.random.integers(-n, n)}]",
                lambda: f"({inner((*shape, n))} @ {inner([n])} / {n})",
            ]
        if shape:
            length, cut = shape[axis], ":, " * axis
            forms += [
                lambda: f"roll({inner()}, {self.random.integers(-4, 5)}, {axis})",
                lambda: f"({along(length + 2)})[{cut}{self.pick(['1:-1', '2:', '-2:0:-1'])}]",
                lambda: f"({along(2 * length)})[{cut}1::2]",
                lambda: f"transpose({inner(shape[::-1])})",
                lambda: f"reshape({inner(shape[::-1])}, {shape})",
                lambda: f"({inner((*shape[:-1], n))} @ {inner((n, shape[-1]))} / {n})",
            ]
            if length > 1:
                forms.append(lambda: f"concatenate([{along(1)}, {along(length - 1)}], {axis})")
        if len(shape) == 2:
            forms.append(lambda: f"(({inner(shape[:1])})[:, None] - ({inner(shape[1:])})[None, :])")
        if len(shape) in (1, 2):
            forms.append(lambda: f"({self.matrix(shape[0], n)} @ {inner((n, *shape[1:]))})")
        return self.pick(forms)()

    def matrix(self, *shape):
        entries = self.random.uniform(-1, 1, shape) * (self.random.random(shape) < 0.3)
        self.matrices[name := f"s{len(self.matrices)}"] = sparse.csr_array(entries)
        return name

    def evaluate(self, text, library, values):
        names = {name: matrix.toarray() for name, matrix in self.matrices.items()}
        return eval(text, vars(library) | names | values)
