"""`solve`, `jacobian`, `vjp` and `gradient`, whose answers are the kernel's own."""

import functools
import operator

from ..problem import SHARED_GRADIENT
from ..progress import Monitor
from ..result import Result
from .protocol import Analysis, Arrays, Shapes, Spans
from .sharing import explain_left_out
from .solving import solve
from .tally import Tally


class Memberwise(Analysis):
    def run(self, span: slice, monitor: Monitor, result: Result) -> tuple[Arrays, Tally]:
        arrays, found = solve(self.task, span, monitor, result)
        return {name: arrays[name] for name in self.array_names}, found

    def conclude(self, result: Result, tally: Tally, spans: Spans) -> list[str]:
        if not self.task.outline.shared:
            return []
        parts = (arrays[SHARED_GRADIENT] for arrays in spans([SHARED_GRADIENT]))
        result.arrays = {**result.arrays, SHARED_GRADIENT: functools.reduce(operator.add, parts)}
        return explain_left_out(tally)


class Vjp(Memberwise):
    def own_shapes(self) -> Shapes:
        return {name: shape for name, shape in self.task.solved_shapes.items() if name != "loss"}
