"""Noticing a loop that compiles at every turn, and naming what it changes."""

import re
import threading
from collections import OrderedDict
from typing import Any

from ..lowering import Task
from ..memo import free_after_fork
from ..result import Route
from .contract import Engine

_CHANGES_IN_A_ROW = 3
_MOST_MODELS = 256
_NUMBER = re.compile(r"-?(?<![\w.])([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_EXPRESSIONS = {
    "states": "model.states",
    "definitions": "model.definitions",
    "equations": "model.equations",
    "history": "model.history",
    "noise": "model.noise",
    "reactions": "model.reactions",
    "series": "model.doses",
    "events": "model.events",
    "terms": "analysis.loss.sum",
    "integrand": "analysis.loss.integral",
    "final": "analysis.loss.final",
    "end": "time.end",
}
_history: OrderedDict[Any, tuple[dict[str, Any], dict[str, int]]] = OrderedDict()
"""For each model, apart from its numbers: what it was last compiled for, and the changes."""
_lock = free_after_fork(threading.Lock())


def note(task: Task, route: Route, engine: Engine) -> list[str]:
    """Call it for each compile. Gives the warning, if one is due."""
    outline = task.outline
    texts = {field: repr(getattr(outline, name)) for name, field in _EXPRESSIONS.items()}
    model = (route.engine, outline.kind, *(_NUMBER.sub("", text) for text in texts.values()))
    numbers = {f"a number written in {field}": text for field, text in texts.items()}
    now: dict[str, Any] = numbers | {"outputs": outline.outputs, "analysis.wrt": outline.wrt}
    now |= {"the list of model.parameters": outline.parameters, **engine.shapes(task, route)}
    with _lock:
        before, runs = _history.pop(model, (now, {}))
        runs = {what: runs.get(what, 0) + 1 for what in now if now[what] != before[what]}
        _history[model] = now, runs
        if len(_history) > _MOST_MODELS:
            _history.popitem(last=False)
    if not (causes := [what for what, count in runs.items() if count >= _CHANGES_IN_A_ROW]):
        return []
    remedy = "Make it a parameter" if causes[0] in numbers else "Keep it the same from job to job"
    return [
        f"This model was compiled {1 + max(runs.values())} times in a row, because"
        f" {' and '.join(causes)} changed each time. {remedy}, and it compiles once."
    ]
