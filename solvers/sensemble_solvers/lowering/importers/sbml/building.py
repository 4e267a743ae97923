"""The plain model for one way of using an SBML model."""

from typing import NamedTuple

from ....formats.disk_cache import kept
from ....formats.sbml.document import LOCK
from ....formats.sbml.names import FIELD, symbols_of
from ....spec import Model
from ..draft import Draft


class Imported(NamedTuple):
    model: Model
    inputs: dict[str, str]
    warnings: list[str]


class Uses(NamedTuple):
    """What a job does with the model, by SBML id."""

    start: float
    replaced: tuple[tuple[str, float | None], ...]
    differentiated: tuple[str, ...]
    driven: tuple[str, ...]
    jumping: tuple[str, ...]
    as_amounts: tuple[str, ...]


@kept(16, "libsbml")
def import_model(text: str, uses: Uses) -> Imported:
    with LOCK:
        symbols, _document = symbols_of(text)
        from .system import Changes, System  # Only now is libsbml known to be there.

        changes = Changes(
            uses.start,
            replaced=dict(uses.replaced),
            differentiated=set(uses.differentiated),
            driven=uses.driven,
        )
        symbols = symbols.changed((*uses.driven, *uses.jumping), uses.as_amounts)
        system = System(symbols, changes, Draft(FIELD))
        return Imported(system.draft.model(), system.inputs, system.warnings)
