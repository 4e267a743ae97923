"""The `model` of a job."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from .. import devices, limits
from ..errors import JobError
from .arrays import Tensor
from .base import Expression, FilePath, Name, Reference, Spec, refusal
from .messages import to_job_error
from .metrics import Metric
from .model_parts import Compartment, Dose, Event, Input, Reaction, Table
from .model_values import Constant, Filled, Value, is_sparse


class Model(Spec):
    """A system of differential equations. All its names share one space."""

    states: dict[Reference, Value] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each state's initial value: a number, an array, or an expression.",
        examples=[{"x": 1, "y": 0, "z": 0}],
    )
    parameters: dict[Reference, Value] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each parameter's default value: a number, a constant expression, or an array.",
        examples=[{"sigma": 10, "rho": 28, "beta": "8/3"}],
    )
    constants: dict[Name, Constant] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Numbers, arrays and sparse matrices that nothing varies.",
        examples=[{"x": [0, 0.5, 1]}],
    )
    definitions: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Named expressions, in any order.",
        examples=[{"radius": "sqrt(x^2 + y^2)"}],
    )
    equations: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each state's derivative by the time t, to which reactions add.",
        examples=[{"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"}],
    )
    algebraic: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="In place of a state's rate, an expression that is kept at 0. The state's"
        " initial value is a first guess.",
        examples=[{}],
    )
    history: dict[Name, Expression] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="For delay(expression, lag), a state's values before the start, in terms of t."
        " Default: its initial value.",
        examples=[{}],
    )
    noise: dict[Name, Expression | dict[Name, Expression]] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Each state's Itô noise: the factor of a Wiener process of its own, or of"
        " each named one that it shares.",
        examples=[{}],
    )
    reactions: list[Reaction] = Field(
        default_factory=list, max_length=limits.NAMES, description="Flows between states."
    )
    doses: list[Dose] = Field(
        default_factory=list, max_length=limits.DOSES, description="Boluses and infusions."
    )
    compartments: dict[Reference, Compartment] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="For a dosed state: its lag, bioavailability, and rate or duration of uptake.",
        examples=[{}],
    )
    events: list[Event] = Field(
        default_factory=list,
        max_length=limits.EVENTS,
        description="Changes of state, or stops, at a time or as a condition turns true.",
    )
    metrics: dict[Name, Metric] = Field(
        default_factory=dict,
        max_length=limits.METRICS,
        description="Peaks, troughs, areas and times, each used by its name for its value so far.",
    )
    inputs: dict[Name, Input] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Functions of time, each used by its name.",
    )
    tables: dict[Name, Table] = Field(
        default_factory=dict,
        max_length=limits.NAMES,
        description="Functions of any expression, each called as name(expression).",
    )
    sbml: FilePath | None = Field(
        default=None, description="An SBML file, for the SDK or the command line to read."
    )
    sbml_text: str | None = Field(
        default=None,
        description="An SBML document. With it, states and parameters replace the model's values.",
    )

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if self.sbml is not None or self.sbml_text is not None:
            self.require_one_of("sbml", "sbml_text")
            governed = ("equations", "reactions", "algebraic", "history")
            if own := next((f for f in governed if getattr(self, f)), None):
                raise refusal("an SBML model brings its own. Remove them, or edit the file.", own)
            for section in ("states", "parameters", "constants"):
                values = getattr(self, section).values()
                if any(section == "constants" or not isinstance(x, float | str) for x in values):
                    reason = (
                        "an SBML model has no arrays or constants. Members' values go in ensemble."
                    )
                    raise refusal(reason, section)
            return self
        if not self.states:
            raise refusal("it is missing or empty. Give at least one state, or sbml.", "states")
        for section in ("states", "parameters"):
            if odd := next((n for n in getattr(self, section) if not n.isidentifier()), None):
                raise refusal(f"{odd!r} is not a name. Use letters, digits and _.", section)
        return self

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], states: Any, parameters: Any = (), **parts: Any
    ) -> Self:
        """Trace `function(t, y, p)`, as written for SciPy with NumPy operations, into equations.

        Args:
            function: `y` and `p` are arrays in the order given, which also take a name as index.
                A lone array keeps its shape; several values are flattened and concatenated.
            states: Initial values by name, or in a list; they are then named y0, y1 and so on.
            parameters: Default values likewise, named p0, p1 and so on. A sparse matrix among
                them is a constant, which `p` gives by its name.
            parts: The model's other fields, such as `doses`.
        """
        from ..tracing import trace

        parameters = _by_name(parameters, "p")
        matrices = {name: x for name, x in parameters.items() if is_sparse(x)}
        return cls._traced(
            lambda y, p, taken: trace(function, y, p | matrices, taken),
            _by_name(states, "y"),
            {name: x for name, x in parameters.items() if name not in matrices},
            parts,
        )

    @classmethod
    def from_jax(
        cls, function: Callable[..., Any], states: Any, parameters: Any = (), **parts: Any
    ) -> Self:
        """Trace `function(t, y, p)`, written in JAX, into equations.

        Args:
            function: `y` and its result have the structure of `states`, and `p` of `parameters`.
            states: A pytree of initial values. A leaf is named by its path, and a lone array `y`.
            parameters: A pytree, such as an Equinox module. Its floating-point leaves become the
                parameters, with names such as `layers_0_weight`.
            parts: The model's other fields, such as `doses`.
        """
        from ..tracing.jaxprs import trace_jax, tree_values

        tracer = functools.partial(trace_jax, function, (states, parameters))
        y, p = map(_copied, tree_values(states, parameters))
        return cls._traced(tracer, y, p, parts)

    @classmethod
    def from_torch(cls, module: Any, states: Any, **parts: Any) -> Self:
        """Trace a `torch.nn.Module` into equations. Its buffers become constants.

        Args:
            module: It has `forward(t, y)` or `forward(y)`. Its parameter `net.0.bias` is named
                `net_0_bias`, and `0.bias` is named `p0_bias`.
            states: The initial value of `y`, or values by name as for `from_function`.
            parts: The model's other fields, such as `doses`.
        """
        from ..tracing.modules import module_parameters, trace_torch

        states = _copied(states if isinstance(states, Mapping) else {"y": states})
        parameters = _copied(module_parameters(module))
        return cls._traced(functools.partial(trace_torch, module), states, parameters, parts)

    @classmethod
    def _traced(
        cls, tracer: Callable[..., Any], states: Any, parameters: Any, parts: dict[str, Any]
    ) -> Self:
        parts = parts | {"states": states, "parameters": parameters}
        bare = cls._checked(parts)
        if both := next((name for name in bare.parameters if name in bare.states), None):
            raise JobError(f"model.states.{both}", f"{both!r} is a parameter too. Rename one.")
        sections = ("states", "parameters", "constants", "definitions", "inputs", "tables")
        taken = {name for section in (*sections, "metrics") for name in getattr(bare, section)}
        traced = tracer(_samples(bare, "states"), _samples(bare, "parameters"), taken)
        added = {
            name: getattr(bare, name) | more for name, more in traced._asdict().items() if more
        }
        return cls._checked(parts | added)

    @classmethod
    def _checked(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            refusal = to_job_error(error)
            raise JobError(f"model.{refusal.field}", refusal.reason) from None


def _copied(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """On the host, where training cannot change them, and where they draw no job to a device."""
    return {
        name: np.array(devices.as_numpy(x), float) if hasattr(x, "shape") else x
        for name, x in leaves.items()
    }


def _samples(model: Model, section: str) -> dict[str, Any]:
    """Values of the right shapes, and of typical sizes."""

    def sample(name: str, given: Any) -> Any:
        if isinstance(given, Filled):
            return np.full(given.shape, sample(name, given.value))
        given = (
            given.tensor if isinstance(given, Tensor) else 1 if isinstance(given, str) else given
        )
        if given is None or isinstance(given, str):
            reason = "tracing needs its shape. Give the array, and put its id in the traced model."
            raise JobError(f"model.{section}.{name}", reason)
        if not (
            array := np.asarray(
                devices.as_numpy(given) if hasattr(given, "shape") else given, float
            )
        ).size:
            raise JobError(f"model.{section}.{name}", "it has no entries. Remove it.")
        return array

    return {name: sample(name, given) for name, given in getattr(model, section).items()}


def _by_name(values: Any, letter: str) -> Any:
    if isinstance(values, Mapping):
        return values
    listed = np.atleast_1d(np.array(values, object))
    if any(isinstance(value, str) and value.isidentifier() for value in listed):
        field = "model.states" if letter == "y" else "model.parameters"
        raise JobError(field, "names need values. Give {name: value}, or a list of numbers.")
    return {f"{letter}{index}": value for index, value in enumerate(listed)}
