"""The order in which definitions can be read."""

import graphlib
from collections.abc import Iterable, Mapping

from ...errors import JobError
from ...symbolic.parser import Source, names_in


def in_order_of_use(sources: Mapping[str, tuple[Source, str]], others: Iterable[str]) -> list[str]:
    """Each after those that it uses. Each has its field. `others` are the model's other names."""
    known = {*sources, *others}
    uses = {
        name: [x for x in names_in(source, field, known) if x in sources]
        for name, (source, field) in sources.items()
    }
    try:
        return list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise JobError(
            sources[cycle[0]][1],
            f"the definitions form a circle: {' -> '.join(cycle)}. Make one of them a state,"
            " or solve for it.",
        ) from None
