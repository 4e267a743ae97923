"""Where a kernel finds the numbers of each parameter, initial value and constant.

They are a member's inputs, in that order. But where arrays stay whole, one that no member varies
and none has its own derivative by is `common`: all members read one copy.
"""

from ...symbolic.graph import Expr, symbol
from .declarations import stored_size
from .entries import array_name, entry_labels
from .outline import Outline


class Storage:
    def __init__(self, outline: Outline, is_unrolled: bool) -> None:
        shapes, patterns = dict(outline.shapes), dict(outline.patterns)
        own = {*outline.varied, *map(array_name, outline.wrt)}
        own.update(outline.shared if outline.is_forward else ())
        self.leaves: dict[str, Expr] = {}
        self.common: list[str] = []
        self.inputs: dict[str, int] = {}
        """The input that each name, or each entry's, stands for."""
        for name in (*outline.parameters, *dict(outline.states), *outline.constants):
            shape, pattern = shapes.get(name, ()), patterns.get(name)
            size = stored_size(shape, pattern)
            if not is_unrolled and name not in own and (shape or name in outline.shared):
                self.leaves[name] = symbol("common", len(self.common), size)
                self.common.append(name)
            else:
                self.leaves[name] = symbol("input", first := len(self.inputs), size)
                labels = entry_labels(name, (size,) if pattern else shape) if shape else [name]
                self.inputs.update(zip(labels, range(first, first + size), strict=True))
