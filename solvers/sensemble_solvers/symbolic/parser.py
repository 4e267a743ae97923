"""Text to expression graph, with Python's precedence and `^` as a second spelling of `**`."""

import inspect
import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

from .. import limits
from ..errors import JobError, listed, nearest, quote, suggest
from . import shaped
from .formulas import Formula
from .functions import FUNCTIONS, Function
from .graph import TIME, Expr, number
from .shaped import ARRAY_FUNCTIONS, ArrayFunction, ShapeError, Value
from .unrolling import TooLargeError, Unroller

_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_OPERATOR = re.compile(r"\*\*|[<>=!]=|[-+*/^<>(),@:=\[\]]|\.\.\.")
_CLOSING = {"(": ")", "[": "]"}
_BUILT_IN = {"t": TIME, "pi": number(math.pi)}

_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER = range(1, 9)
_INFIX = {
    "or": (_OR, "logical_or"),
    "and": (_AND, "logical_and"),
    "<": (_COMPARE, "less"),
    "<=": (_COMPARE, "less_equal"),
    ">": (_COMPARE, "greater"),
    ">=": (_COMPARE, "greater_equal"),
    "==": (_COMPARE, "equal"),
    "!=": (_COMPARE, "not_equal"),
    "+": (_SUM, "add"),
    "-": (_SUM, "subtract"),
    "*": (_PRODUCT, "multiply"),
    "/": (_PRODUCT, "divide"),
    "@": (_PRODUCT, "matmul"),
    "^": (_POWER, "pow"),
    "**": (_POWER, "pow"),
}
_REMEDIES = {
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "!": "Write 'not', or != to compare.",
    ".": "Names have no attributes: write exp(x) and transpose(W), not np.exp(x) and W.T.",
    "%": "Write mod(a, b).",
    "\N{MINUS SIGN}": "Write the plain minus sign, -.",
    "\N{EN DASH}": "Write the plain minus sign, -.",
    "\N{MULTIPLICATION SIGN}": "Write *.",
    "\N{MIDDLE DOT}": "Write *.",
}


Source = str | float | Formula


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(
    source: Source,
    field: str,
    names: Mapping[str, Value],
    functions: Mapping[str, Function] = FUNCTIONS,
) -> Expr:
    """A number, with any arrays within it written out."""
    value = as_number(parse_array(source, field, names, functions), source, field)
    try:
        return Unroller(limits.EXPRESSION_LENGTH)(value)[0]
    except TooLargeError:
        raise JobError(field, "its arrays are too large. Move it to model.definitions.") from None


def parse_array(
    source: Source,
    field: str,
    names: Mapping[str, Value],
    functions: Mapping[str, Function] = FUNCTIONS,
) -> Value:
    """Parse `source`, in which `names` are known. Errors are reported against `field`."""
    if isinstance(source, Formula):
        return source.bind(field, names)  # type: ignore[arg-type]
    if not isinstance(source, str):
        return number(source)
    return _Parser(source, field, names, functions).whole()


def as_number(value: Value, source: Source, field: str) -> Expr:
    if not isinstance(value, Expr):
        raise JobError(
            field,
            f"{quote(source)} has the shape {value.shape}, where one number belongs, of shape ()."
            " Take an entry, or sum(...).",
        )
    return value


def names_in(source: Source, field: str, known: Container[str] = ()) -> list[str]:
    """The names that `source` uses as values. One like `amount(S)` counts if it is `known`."""
    if not isinstance(source, str):
        return source.names() if isinstance(source, Formula) else []
    tokens, names, at = list(_tokens(source, field)), [], 0
    while (token := tokens[at]).kind != "end":
        if token.kind == "name" and tokens[at + 1].text not in ("(", "="):
            names.append(token.text)
        elif token.kind == "name" and (whole := _compound(tokens[at : at + 4])) in known:
            names.append(whole)
            at += 3
        at += 1
    return names


def _compound(tokens: list[_Token]) -> str:
    """A name such as `amount(S)`, if the tokens have its form."""
    has_form = [token.text for token in tokens[1::2]] == ["(", ")"] and tokens[2].kind == "name"
    return "".join(token.text for token in tokens) if has_form else ""


def _tokens(source: str, field: str) -> Iterator[_Token]:
    if len(source) > limits.EXPRESSION_LENGTH:
        raise JobError(
            field,
            f"the expression has {len(source):,} characters and the limit is"
            f" {limits.EXPRESSION_LENGTH:,}. Split it into definitions.",
        )
    at = 0
    while at < len(source):
        character, end = source[at], at + 1
        if found := _NUMBER.match(source, at) or _OPERATOR.match(source, at):
            yield _Token("number" if found.re is _NUMBER else "operator", found.group(), at + 1)
            end = found.end()
        elif character.isidentifier():
            while end < len(source) and (
                f"_{source[end]}".isidentifier()
                or (source[end] == "." and source[end + 1 : end + 2].isidentifier())
            ):
                end += 1
            word = source[at:end]
            yield _Token("operator" if word in ("and", "or", "not") else "name", word, at + 1)
        elif not character.isspace():
            remedy = _REMEDIES.get(character, "Use numbers, names, operators and functions only.")
            raise JobError(field, f"unexpected {character!r} at column {at + 1}. {remedy}")
        at = end
    yield _Token("end", "", at + 1)


class _Parser:
    """Precedence climbing."""

    def __init__(
        self, source: str, field: str, names: Mapping[str, Value], functions: Mapping[str, Function]
    ) -> None:
        self._source, self._field, self._names, self._functions = source, field, names, functions
        self._ahead = list(_tokens(source, field))[::-1]
        self._depth = 0

    def whole(self) -> Value:
        expression = self._expression(_OR)
        if (token := self._ahead.pop()).kind != "end":
            raise self._unexpected(token)
        return expression

    def _expression(self, weakest: int) -> Value:
        first, left = self._ahead[-1], self._operand()
        while self._ahead[-1].text == "[":
            key = self._listed(self._ahead.pop(), self._subscript)
            left = self._shaped(first, shaped.index, left, tuple(key))
        compared: Value | None = None
        while (infix := _INFIX.get(self._ahead[-1].text)) and infix[0] >= weakest:
            strength, op = infix
            token = self._ahead.pop()
            if strength == _POWER:
                right = self._nested(token, _SIGN)
            else:
                right = self._expression(strength + 1)
            if strength == _COMPARE and compared is not None:
                left = self._apply(
                    first, "logical_and", left, self._apply(first, op, compared, right)
                )
            else:
                left = self._apply(first, op, left, right)
            compared = right if strength == _COMPARE else None
        return left

    def _apply(self, first: _Token, op: str, *args: Value) -> Value:
        return self._shaped(first, shaped.operate, op, *args)

    def _shaped(
        self, first: _Token, build: Callable[..., Value], *args: Any, **named: Any
    ) -> Value:
        """The operation that began at `first`, and has just ended."""
        try:
            return build(*args, **named)
        except ShapeError as error:
            text = self._source[first.column - 1 : self._ahead[-1].column - 1].strip()
            place = f"in {quote(text)} at column {first.column}"
            raise JobError(self._field, f"{place}, {error}") from None

    def _nested(self, opening: _Token, weakest: int) -> Value:
        self._depth += 1
        if self._depth > limits.EXPRESSION_DEPTH:
            raise self._error(
                f"nesting passes the limit of {limits.EXPRESSION_DEPTH} levels",
                opening,
                "Move inner parts to definitions.",
            )
        inner = self._expression(weakest)
        self._depth -= 1
        return inner

    def _operand(self) -> Value:
        match token := self._ahead.pop():
            case _Token("number", text):
                if math.isinf(value := float(text)):
                    raise self._error(f"{quote(text)} is beyond float64", token, "Rescale it.")
                return number(value)
            case _Token("name"):
                if (whole := _compound([token, *self._ahead[:-4:-1]])) in self._names:
                    del self._ahead[-3:]
                    return self._names[whole]
                return self._call(token) if self._ahead[-1].text == "(" else self._name(token)
            case _Token(text="-"):
                return self._apply(token, "negative", self._nested(token, _SIGN))
            case _Token(text="+"):
                return self._nested(token, _SIGN)
            case _Token(text="not"):
                return self._apply(token, "logical_not", self._nested(token, _NOT))
            case _Token(text="("):
                inner = self._nested(token, _OR)
                self._close(token)
                return inner
            case _Token(text="["):
                return self._shaped(token, shaped.stack, self._arguments(token))
        found = "the expression ends" if token.kind == "end" else f"unexpected {token.text!r}"
        raise self._error(found, token, "A number, a name or ( belongs there.")

    def _name(self, token: _Token) -> Value:
        name = token.text
        if known := self._names.get(name) or _BUILT_IN.get(name):
            return known
        choices = [known for known in (*self._names, *_BUILT_IN) if "(" not in known]
        remedy, is_misspelt = suggest(name, choices), nearest(name, choices) is not None
        if "." in name and not is_misspelt:
            remedy = _REMEDIES["."]
        elif name in self._functions:
            remedy = f"Declare it in model.parameters. To call the function, write {name}(...)."
        elif not is_misspelt:
            remedy = f"Declare it in model.parameters. Or: choose from {listed(choices)}."
        raise self._error(f"unknown name {quote(name)}", token, remedy)

    def _call(self, token: _Token) -> Value:
        name = token.text
        if name in ARRAY_FUNCTIONS and name not in self._functions:
            return self._call_on_array(token, ARRAY_FUNCTIONS[name])
        if (function := self._functions.get(name)) is None:
            remedy = suggest(name, [*self._functions, *ARRAY_FUNCTIONS])
            if "." in name:
                remedy = _REMEDIES["."]
            elif name in ("amount", "concentration"):
                remedy = "It takes the name of a species of an SBML model."
            elif name in self._names:
                remedy = f"To multiply, write {name}*(...); for its value, just {name}."
            raise self._error(f"unknown function {quote(name)}", token, remedy)
        args = self._arguments(self._ahead.pop())
        if len(args) < function.arity or (len(args) > function.arity and not function.takes_more):
            wanted = f"{function.arity}{' or more' if function.takes_more else ''}"
            remedy = f"Give it {wanted}."
            remedy += f" For one array's entries, write a{name}." * function.takes_more
            raise self._error(f"{name} has {len(args)} argument(s)", token, remedy)
        return self._shaped(token, shaped.elementwise, function.build, *args)

    def _call_on_array(self, token: _Token, function: ArrayFunction) -> Value:
        opening, usage = self._ahead.pop(), f"Write {token.text}({function.usage})."
        if function.takes_list and self._ahead[-1].text not in _CLOSING:
            raise self._error(f"{token.text} takes a list", token, usage)
        args: list[Any] = [
            self._arguments(self._ahead.pop())
            if function.takes_list
            else self._nested(opening, _OR)
        ]
        named = {}
        while self._ahead[-1].text == ",":
            self._ahead.pop()
            if self._ahead[-1].kind == "name" and self._ahead[-2].text == "=":
                name, _ = self._ahead.pop().text, self._ahead.pop()
                named[name] = self._whole_numbers()
            else:
                args.append(self._whole_numbers())
        self._close(opening)
        try:
            inspect.signature(function.build).bind(*args, **named)
        except TypeError:
            raise self._error(f"{token.text} has other arguments", token, usage) from None
        return self._shaped(token, function.build, *args, **named)

    def _arguments(self, opening: _Token) -> list[Value]:
        return self._listed(opening, lambda: self._nested(opening, _OR))

    def _listed(self, opening: _Token, entry: Callable[[], Any]) -> list[Any]:
        entries = [entry()]
        while self._ahead[-1].text == ",":
            self._ahead.pop()
            if self._ahead[-1].text != _CLOSING[opening.text]:
                entries.append(entry())
        self._close(opening)
        return entries

    def _whole_numbers(self) -> int | tuple[int, ...]:
        if self._ahead[-1].text not in _CLOSING:
            return self._whole_number()
        return tuple(self._listed(self._ahead.pop(), self._whole_number))

    def _whole_number(self) -> int:
        token = self._ahead[-1]
        value = getattr(self._nested(token, _OR), "number", None)
        if value is None or not value.is_integer():
            remedy = "Indices, axes and shapes are fixed: write one out."
            raise self._error("a whole number is missing", token, remedy)
        return int(value)

    def _subscript(self) -> Any:
        if self._ahead[-1].text in ("None", "..."):
            return None if self._ahead.pop().text == "None" else ...
        parts: list[int | None] = []
        while True:
            is_blank = self._ahead[-1].text == ":" or (parts and self._ahead[-1].text in (",", "]"))
            parts.append(None if is_blank else self._whole_number())
            if self._ahead[-1].text != ":" or len(parts) == 3:
                return slice(*parts) if parts[1:] else parts[0]
            self._ahead.pop()

    def _close(self, opening: _Token) -> None:
        token, closing = self._ahead.pop(), _CLOSING[opening.text]
        if token.kind == "end":
            raise self._error(f"there is no {closing} for the {opening.text}", opening, "Close it.")
        if token.text != closing:
            raise self._unexpected(token)

    def _unexpected(self, token: _Token) -> JobError:
        remedy = {
            **dict.fromkeys(")]", "It closes nothing: remove it."),
            "=": "Write only the right-hand side, or == to compare.",
            ",": "Commas only separate arguments: write decimals with a point.",
            "if": "Write where(condition, a, b).",
        }.get(token.text, "An operator such as * belongs before it.")
        return self._error(f"unexpected {quote(token.text)}", token, remedy)

    def _error(self, cause: str, token: _Token, remedy: str) -> JobError:
        return JobError(self._field, f"{cause} at column {token.column}. {remedy}")
