"""The names by which a job can set and read the parts of an SBML model."""

import functools
from typing import TYPE_CHECKING, NamedTuple

from ...errors import JobError, quote, suggest
from ...spec.base import name_of
from ..disk_cache import kept
from .document import LOCK, read_document

if TYPE_CHECKING:
    from .symbols import Symbols

FIELD = "model.sbml"


class Names(NamedTuple):
    """As a job writes them."""

    settable: dict[str, str]
    """With the SBML id of each."""
    parameters: dict[str, float | None]
    """The constants that have a number of their own, but for an event's delay of 0."""
    states: list[str]
    outputs: list[str]
    amounts: dict[str, str]
    """For each concentration that no rule assigns, the name of its amount."""


@functools.lru_cache(maxsize=16)
def symbols_of(text: str) -> tuple["Symbols", object]:
    """With the document, which owns the memory of everything in it."""
    document = read_document(text, FIELD)
    from .symbols import Symbols  # Only now is libsbml known to be there.

    return Symbols(document.getModel(), text, FIELD), document


@kept(16, "libsbml")
def names_of(text: str) -> Names:
    with LOCK:
        symbols, _document = symbols_of(text)

        free = [symbol for symbol in symbols.declared if symbol not in symbols.assigned]
        constant = symbols.static - symbols.assigned.keys() - symbols.initial.keys()
        constant -= symbols.idle_delay_constants()
        parameters = {name_of(s): symbols.declared[s] for s in symbols.parameters if s in constant}
        states = [s for s in free if s in symbols.species]
        states += [s for s in free if s not in symbols.species and s not in symbols.static]
        free_species = (s for s in free if symbols.is_concentration(s))
        amounts = {name_of(s): f"amount({name_of(s)})" for s in free_species}
        outputs = [*symbols.species, *(s for s in states if s not in symbols.species)]
        named = [[*map(name_of, each)] for each in (states, outputs or symbols.declared)]
        return Names._make([{name_of(s): s for s in free}, parameters, *named, amounts])


def require_settable(text: str, names: list[str], field: str) -> list[str]:
    """Their SBML ids."""
    settable = names_of(text).settable
    for name in names:
        if name not in settable:
            local = [each for each in settable if each.endswith(f".{name}")]
            raise JobError(
                field,
                f"{quote(name)} is no parameter, species or compartment of the model, or a rule"
                f" assigns it. {suggest(local[0] if local else name, settable)}",
            )
    return [settable[name] for name in names]
