"""From a problem's files to its description. The libraries are loaded only here."""

from ...spec.sources import PetabFiles
from ..disk_cache import kept
from ..extras import require
from .description import Description
from .files import FIELD

LIBRARIES = ("libsbml", "petab")


def read_problem(given: PetabFiles) -> Description:
    return _described(tuple(given.files.items()))


@kept(8, *LIBRARIES)
def _described(files: tuple[tuple[str, str], ...]) -> Description:
    for library in LIBRARIES:
        require(library, FIELD)
    from .versions import describe

    return describe(dict(files))
