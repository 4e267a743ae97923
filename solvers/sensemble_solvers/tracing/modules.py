"""Reading a PyTorch module, from the ATen operators that one call of it runs."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..devices import as_numpy
from ..errors import JobError
from . import array_terms
from .arrays import has_terms
from .leaves import module_leaves
from .terms import Term, unknown
from .torch_rules import RESHAPES, RULES, VIEWS
from .traces import Traced, Values, by_state, joined, require_same_derivatives, stand_ins, written
from .whole_functions import whole
from .wholes import Whole, keeping_whole, operand


def module_parameters(module: Any) -> dict[str, Any]:
    if not isinstance(module, torch.nn.Module):
        reason = f"expected a torch.nn.Module, not {type(module).__name__}. Wrap it in one."
        raise JobError("model", reason)
    return module_leaves(module.named_parameters(), "model.parameters")


def trace_torch(module: Any, states: Values, parameters: Values, taken: Collection[str]) -> Traced:
    own, buffers = module_parameters(module), module_leaves(module.named_buffers(), "model")
    buffers = {name: x for name, x in buffers.items() if x.is_floating_point() and x.numel()}
    if both := next((name for name in buffers if name in taken), None):
        raise JobError("model", f"the buffer {both!r} has the name of another value. Rename one.")
    like = next(iter((own | buffers).values()), torch.zeros((), dtype=torch.float64))
    takes_time, places = _takes_time(module), _places(module, own)

    def tensor(x: Any) -> Any:
        return torch.tensor(x, dtype=like.dtype, device=like.device)

    def rates(t: Any, y: Any, weights: dict[str, Any]) -> list[Any]:
        dotted = {place: weights[name] for place, name in places.items()}
        args = (t, y)[not takes_time :]
        found = torch.func.functional_call(module, dotted, args, tie_weights=False)
        parts = list(found) if isinstance(found, list | tuple) else [found]
        if not all(map(torch.is_tensor, parts)):
            raise JobError("model", f"forward returns {type(found).__name__}. Return a tensor.")
        return parts

    def pullback(time: float, point: Values, weights: Any) -> tuple[Any, Values]:
        leaves = {name: tensor(x).requires_grad_() for name, x in point.items()}
        with torch.enable_grad():
            y = torch.cat([leaves[name].ravel() for name in states]).reshape(start.shape)
            parts = rates(tensor(time), y, {name: leaves[name] for name in own})
            found = torch.cat([x.ravel() for x in parts])
            total = (found * tensor(weights)).sum() + 0 * sum(x.sum() for x in leaves.values())
        gradient = map(as_numpy, torch.autograd.grad(total, [*leaves.values()]))
        return as_numpy(found), dict(zip(leaves, gradient, strict=True))

    constants = {name: as_numpy(x).astype(float) for name, x in buffers.items()}
    time, start = tensor(0.5), tensor(joined(states.values()))
    tensors = time, start, *own.values(), *buffers.values()
    terms = (
        Term("t"),
        joined(stand_ins(states).values()),
        *stand_ins({**parameters, **constants}).values(),
    )
    recorder = _Recorder(zip(tensors, terms, strict=True))
    try:
        with torch.no_grad(), keeping_whole(), recorder, _Escapes(recorder):
            parts = rates(time, start, own)
    except JobError:
        raise
    except Exception as error:
        text = str(error).partition("\n")[0].rstrip(".")[:200]
        reason = f"tracing forward raised {type(error).__name__}: {text}."
        raise JobError("model", f"{reason} It gets y of shape {tuple(start.shape)}.") from error
    roots = by_state([operand(recorder.stand_in(x)) for x in parts], states)
    traced = written(roots, states, {*taken, *buffers})
    traced.constants.update(constants)
    require_same_derivatives(pullback, traced, {**states, **parameters})
    return traced


def _places(module: Any, parameters: Values) -> dict[str, str]:
    """Each attribute that holds one, once. PyTorch would not restore one that it set twice."""
    names = {id(x): name for name, x in parameters.items()}
    return {
        place: names[id(x)]
        for prefix, part in module.named_modules()
        for place, x in part.named_parameters(prefix, recurse=False, remove_duplicate=False)
    }


def _takes_time(module: Any) -> bool:
    try:
        inspect.signature(module.forward).bind(None)
    except TypeError:
        return True
    return next(iter(inspect.signature(module.forward).parameters)) in ("t", "time")


class _Recorder(TorchDispatchMode):
    """Each operator runs on the tensors, and its rule on their stand-ins."""

    def __init__(self, known: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Holding the tensor keeps its id from being used again.
        self._known = {id(tensor): (tensor, Whole(term)) for tensor, term in known}
        self._unfollowed: dict[int, tuple[Any, str]] = {}
        """By its memory, each tensor of which there is a view that no stand-in follows."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False

    def stand_in(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(self.stand_in, x))
        if not torch.is_tensor(x):
            return x
        if id(x) not in self._known:
            if not x.is_floating_point():
                return as_numpy(x)
            self._known[id(x)] = x, Whole(as_numpy(x).astype(float))
        return self._known[id(x)][1]

    def is_traced(self, x: Any) -> bool:
        if isinstance(x, list | tuple):
            return any(map(self.is_traced, x))
        return id(x) in self._known and has_terms(self._known[id(x)][1])

    def _require_followed(self, written: Any) -> None:
        if found := self._unfollowed.get(written.untyped_storage().data_ptr()):
            kind = "" if written.is_floating_point() else f" of {written.dtype}"
            raise unknown(f"an assignment to a tensor{kind} that PyTorch's {found[1]} views")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags:
            reason = f"forward draws random numbers ({name}), as dropout does in training mode."
            raise JobError("model", f"{reason} Call module.eval(), or remove the layer.")
        ours, options = self.stand_in(args), {key: self.stand_in(x) for key, x in kwargs.items()}
        is_in_place, name = name.endswith("_"), name.removesuffix("_")
        found = func(*args, **kwargs)
        results = found if isinstance(found, list | tuple) else [found]
        is_view = (name in VIEWS or name in RESHAPES) and isinstance(ours[0], Whole)
        if is_view:
            value = (
                ours[0].reshape(found.shape) if name in RESHAPES else VIEWS[name](*ours, **options)
            )
        elif name.startswith("new_") or name.endswith("_like"):
            return found
        elif has_terms((*ours, *options.values())):
            if is_in_place:
                self._require_followed(args[0])
            value = _recorded(name, ours, options, found)
        elif is_in_place and isinstance(ours[0], Whole):
            value = as_numpy(found).astype(float)
        else:
            if func.is_view and name != "lift_fresh" and args[0].numel():
                self._unfollowed[args[0].untyped_storage().data_ptr()] = args[0], name
            return found
        values = value if isinstance(value, list | tuple) else [value]
        for tensor, each in zip(results, values, strict=False):
            if not is_view:
                each = _in_shape(operand(each), tuple(tensor.shape))
            if is_in_place and not is_view and isinstance(ours[0], Whole):
                ours[0].write(each)
            else:
                self._known[id(tensor)] = tensor, whole(each)
        return found


class _Escapes(TorchFunctionMode):
    """These calls read a tensor's numbers without an operator, so the trace would keep them."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._is_traced = recorder.is_traced

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), (*args, *(kwargs or {}).values())
        if name in ("tolist", "numpy", "__array__") and self._is_traced(args[0]):
            raise unknown(f"PyTorch's {name}")
        lists = [x for x in given if isinstance(x, list | tuple)]
        if name in ("tensor", "as_tensor", "asarray", "new_tensor") and self._is_traced(lists):
            raise unknown(f"PyTorch's {name} on a list of values, in place of torch.stack")
        return func(*args, **(kwargs or {}))


def _recorded(name: str, args: Any, options: dict[str, Any], found: Any) -> Any:
    if name in ("_to_copy", "copy", "fill"):
        value = whole(args[name != "_to_copy"]).copy()
        if found.dtype == torch.bool:
            return value != 0
        return value.astype(float if found.is_floating_point() else int)
    if name == "add" and found.dtype == torch.bool:
        return np.logical_or(*args)
    if name.startswith("bitwise") and found.dtype != torch.bool:
        raise unknown(f"PyTorch's {name} on whole numbers")
    if name in ("_local_scalar_dense", "is_nonzero", "equal"):
        reason = "forward branches on a value, or turns one into a plain number"
        raise JobError(
            "model", f"{reason}, which is not known while it is traced. Use torch.where."
        )
    if name not in RULES or "out" in options:
        raise JobError(
            "model",
            f"forward uses PyTorch's {name}{' with out' * ('out' in options)}, which cannot be"
            " traced. Write it with arithmetic, torch.where and the functions of expressions.",
        )
    return RULES[name](*args, **options)


def _in_shape(x: Any, shape: tuple[int, ...]) -> Any:
    """A rule may leave it to the tensor's shape to stretch its result, or to drop axes."""
    fit = array_terms.reshape if np.prod(x.shape) == np.prod(shape) else array_terms.broadcast_to
    return fit(x, shape)
