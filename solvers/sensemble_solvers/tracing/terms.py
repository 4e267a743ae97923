"""A stand-in for a number, which records what is done to it. With a shape, it is for an array."""

import abc
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import JobError, quote

SUM, PRODUCT, SIGN, POWER, ATOM = range(1, 6)
"""How tightly an expression binds. Comparisons are always written in brackets."""
Shape = tuple[int, ...]
REMEDY = "Write it with arithmetic, np.where and the functions that expressions have."
if TYPE_CHECKING:
    _WithOperators = Any  # `operations.py` gives it them.
else:
    _WithOperators = object


class Term(_WithOperators):  # type: ignore[misc]
    """`form` has a `{}` for each of `parts`, which is bracketed unless it binds as its `needs`."""

    __slots__ = (
        "binding",
        "constant",
        "form",
        "needs",
        "parts",
        "pieces",
        "shape",
        "starts",
        "table",
    )

    def __init__(
        self,
        form: str,
        *parts: Any,
        binding: int = ATOM,
        needs: tuple[int, ...] = (),
        shape: Shape | None = None,
    ) -> None:
        self.form, self.parts = form, [as_term(part) for part in parts]
        self.binding, self.needs = binding, needs or (0,) * len(parts)
        self.table: dict[str, list[float]] | None = None
        self.shape: Shape = common_shape(*(x.shape for x in self.parts)) if shape is None else shape
        self.constant: Any = None
        """An array or a sparse matrix, which gets its name as it is written."""
        self.pieces: tuple[int, list[Any]] | None = None
        """Of a concatenation: the axis, and what is joined."""
        self.starts: list[int] | None = None
        """Of a box that is cut from its one part: where it starts on each axis."""

    def __bool__(self) -> bool:
        raise JobError(
            "model",
            "the function branches on a value (by if, and, or, not, or a comparison inside a"
            " library), which is not known while it is traced. Use np.where(condition, a, b),"
            " np.minimum or np.maximum, and join conditions with & and |.",
        )

    def __float__(self) -> float:
        raise JobError(
            "model",
            "the function turns a value into a plain number, which is not known while it is"
            " traced. Use NumPy's functions and np.where, and return a list.",
        )

    def item(self) -> "Term":
        return self

    def astype(self, dtype: Any) -> Any:
        kind = np.dtype(dtype).kind
        if is_truth(self):
            return self if kind == "b" else 1.0 * self
        return self != 0 if kind == "b" else np.trunc(self) if kind in "iu" else self

    def __round__(self, digits: int | None = None) -> Any:
        raise unknown("round")

    def __format__(self, form: str) -> str:
        """So that a line which prints a value does no harm."""
        return "(traced)"

    def __index__(self) -> int:
        return int(float(self))


class Holder(abc.ABC):
    """An array that is kept whole."""

    @property
    @abc.abstractmethod
    def value(self) -> Any:
        """A term, or NumPy's array while its entries are plain numbers."""


def common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes) if any(shapes) else ()
    except ValueError:
        both = " and ".join(map(str, shapes))
        raise JobError("model", f"the shapes {both} do not match. Make them agree.") from None


def as_term(value: Any) -> Term:
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if isinstance(value, Term):
        return value
    if not isinstance(value, numbers.Real | np.bool_):
        raise JobError("model", f"the function gives {quote(value)} where a real number belongs.")
    number = float(value)
    text = {"inf": "1/0", "-inf": "-1/0", "nan": "0/0"}.get(repr(number), repr(number))
    binding = PRODUCT if "/" in text else SIGN if text[0] == "-" else ATOM
    return Term(text.removesuffix(".0"), binding=binding)


def is_truth(value: Any) -> bool:
    return isinstance(value, Term) and value.form.startswith("(")


def unknown(name: str) -> JobError:
    return JobError("model", f"the function uses {name}, which cannot be traced. {REMEDY}")


def called(name: str) -> Callable[..., Term]:
    return lambda *parts: Term(f"{name}({', '.join(['{}'] * len(parts))})", *parts)
