"""A stored result's plot. Matplotlib is loaded for the first, and draws one at a time."""

import functools
import importlib
import io
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from starlette.responses import Response

from sensemble_solvers.errors import SensembleError, quote
from sensemble_solvers.result import Result

from ...faults import Fault

MEDIA_TYPES = {"png": "image/png", "svg": "image/svg+xml"}
_MOST_MEMBERS = 2000
_RUN = re.compile(r"([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?")
_NAME = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
_drawing = threading.Lock()


def names_in(text: str | None) -> list[str]:
    """The comma in `W[0, 1]` divides nothing."""
    return [name.strip() for name in _NAME.findall(text or "") if name.strip()]


def positions_in(text: str | None) -> list[int]:
    """As in `0, 4, 10-19`."""
    found: list[int] = []
    for part in names_in(text):
        if not (run := _RUN.fullmatch(part)):
            raise Fault("invalid_request", f"members: {quote(part)} is neither as 7 nor as 10-19.")
        first, last = sorted(map(int, (run[1], run[2] or run[1])))
        if len(found) + last - first >= _MOST_MEMBERS:
            raise Fault("invalid_request", f"members: choose at most {_MOST_MEMBERS:,}.")
        found += range(first, last + 1)
    return found


@contextmanager
def drawn(
    result: Result,
    outputs: Sequence[str],
    members: Sequence[int],
    parameters: Sequence[str],
    array: str | None,
) -> Iterator[Any]:
    """The figure."""
    from sensemble_solvers.reports.plots import Choice, plot

    with _drawing:
        try:
            figure = plot(result, Choice(outputs, members, parameters, array))
        except Fault:
            raise
        except (ValueError, SensembleError) as error:
            raise Fault("invalid_request", str(error)) from None
        yield figure


def as_response(figure: Any, kind: str) -> Response:
    figure.savefig(file := io.BytesIO(), format=kind)
    return Response(file.getvalue(), 200, {"Content-Security-Policy": "sandbox"}, MEDIA_TYPES[kind])


@functools.cache
def warm_up() -> None:
    """Load Matplotlib in the background, for someone who will soon want a plot."""
    module = "sensemble_solvers.reports.plots.scene"
    threading.Thread(target=importlib.import_module, args=(module,), daemon=True).start()
