"""Reading a document with libsbml, and refusing by name what we cannot simulate."""

import functools
import re
import textwrap
import threading
from pathlib import Path
from typing import Any
from xml.parsers import expat

from ... import limits
from ...errors import JobError, quote
from ...memo import free_after_fork
from ..extras import require
from ..text import decode, may_read_disk, read_bytes

_DESCRIPTIVE_PACKAGES = ("layout", "render", "groups")
"""They draw or label a model, and change nothing in it."""
_HARMLESS_PACKAGES = ("core", "comp", "l3v2extendedmath", *_DESCRIPTIVE_PACKAGES)
_LONGEST_CAUSE = 300
_XML_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"']((?i:iso-8859-\d+|windows-125\d))")
LOCK = free_after_fork(threading.RLock())
"""libsbml has global state, and is not safe across threads."""


def read_document(text: str, field: str, location: Path | None = None) -> Any:
    """With `comp` flattened. Other files are read only beside a `location`."""
    libsbml = require("libsbml", field)
    _require_plain_xml(text, field)
    body = text.lstrip("\ufeff \t\r\n")
    if body.startswith("<?xml"):  # It may name an encoding that the text no longer has.
        body = body.partition("?>")[2]
    document = libsbml.readSBMLFromString(f'<?xml version="1.0" encoding="UTF-8"?>{body}')
    _require_packages(document, field)
    _require_no_errors(document, field)
    if document.getLevel() < 2:
        raise JobError(field, "SBML level 1 is not supported. Convert it to level 2 or 3.")
    if document.getModel() is None:
        raise JobError(field, "the document has no model. Export the model again.")
    if comp := document.getPlugin("comp"):
        _flatten(document, comp, field, location)
    return document


def read_sbml(path: Path, field: str) -> str:
    content = read_bytes(path, field)
    named = _XML_ENCODING.match(content)
    return _standing_alone(
        decode(content, field, named[1].decode() if named else None), field, path.absolute()
    )


def _standing_alone(text: str, field: str, location: Path) -> str:
    """The text or, if it takes submodels from other files, that of the flattened model."""
    if "externalModelDefinition" not in text or not may_read_disk():
        return text
    with LOCK:
        document = read_document(text, field, location)
        return str(require("libsbml", field).writeSBMLToString(document))


def _require_plain_xml(text: str, field: str) -> None:
    """libsbml would expand entities, and recurses as deep as the elements nest."""
    parser, depth = expat.ParserCreate("utf-8"), 0

    def enter(*_: Any) -> None:
        nonlocal depth
        if (depth := depth + 1) > limits.XML_DEPTH:
            raise JobError(field, f"it nests more than {limits.XML_DEPTH} elements. Flatten it.")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse(*_: Any) -> None:
        raise JobError(field, "it has a DOCTYPE, and entities are not resolved. Remove it.")

    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(text.lstrip("\ufeff \t\r\n").encode(errors="replace"), True)
    except expat.ExpatError as error:
        raise JobError(field, f"it is not XML: {error}. Give an SBML document.") from None


def _require_packages(document: Any, field: str) -> None:
    """A package that is only declared, and that nothing uses, does no harm."""
    used = {element.getPackageName() for element in document.getListOfAllElements()}
    for at in range(document.getNumUnknownPackages()):
        if document.getPackageRequired(document.getUnknownPackageURI(at)):
            used.add(document.getUnknownPackagePrefix(at))
    if unknown := sorted(used.difference(_HARMLESS_PACKAGES)):
        reason = f"the SBML package {unknown[0]} is not supported. Give a kinetic model without it."
        raise JobError(field, reason)


def _require_no_errors(document: Any, field: str) -> None:
    for at in range(document.getNumErrors()):
        error = document.getError(at)
        if (error.isError() or error.isFatal()) and not _is_harmless(error):
            reason = f"line {error.getLine()} is not valid SBML: {_cause(error)}. Repair it."
            raise JobError(field, reason)


def _is_harmless(error: Any) -> bool:
    """libsbml counts a package that level 2 declares as an error of the core."""
    declared = re.search(r"The L3 package '(\w+?)(_L2)?' cannot be used", error.getMessage())
    return (declared[1] if declared else error.getPackage()) in _DESCRIPTIVE_PACKAGES


def _cause(error: Any) -> str:
    """libsbml quotes the rule and its place in the specification before it says what it found."""
    rule, *found = re.split(r"\nReference:.*", error.getMessage(), maxsplit=1)
    text = "".join(found).strip() or rule
    return textwrap.shorten(text, _LONGEST_CAUSE, placeholder=" [...]").rstrip(".")


def _flatten(document: Any, comp: Any, field: str, location: Path | None) -> None:
    for external in comp.getListOfExternalModelDefinitions():
        source = external.getSource()
        if location is None or "://" in source or not (location.parent / source).is_file():
            raise JobError(
                field,
                f"it takes a model from the external file {quote(source)}, which is not here. Give"
                " the model as sbml: PATH, with that file beside it.",
            )
    _require_few_submodels(document, comp, field)
    if location:
        document.setLocationURI(f"file:{location}")
    options = require("libsbml", field).ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    if document.convert(options):
        _require_no_errors(document, field)
        raise JobError(field, "its comp submodels cannot be flattened. Check their references.")
    _require_packages(document, field)


def _require_few_submodels(document: Any, comp: Any, field: str) -> None:
    @functools.cache
    def size(name: str | None, depth: int) -> int:
        model = document.getModel() if name is None else comp.getModelDefinition(name)
        if model is None:
            return 1
        if depth > limits.FILE_DEPTH:
            return limits.SBML_ELEMENTS + 1
        inner = model.getPlugin("comp").getListOfSubmodels()
        own = int(model.getListOfAllElements().getSize()) + 1
        return own + sum(size(each.getModelRef(), depth + 1) for each in inner)

    if size(None, 0) > limits.SBML_ELEMENTS:
        raise JobError(
            field,
            f"its submodels contain themselves, or have over {limits.SBML_ELEMENTS:,} elements in"
            " all. Use fewer.",
        )
