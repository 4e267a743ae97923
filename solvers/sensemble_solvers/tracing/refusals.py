"""Whatever goes wrong in a traced function, as an error that names the line and the call."""

import sysconfig
import traceback
from pathlib import Path
from types import FrameType

from ..errors import JobError
from .arrays import Terms
from .terms import REMEDY, Holder, Term, unknown

LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OURS = str(Path(__file__).parent)


def refusal(error: Exception) -> JobError:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [at for at, frame in enumerate(frames) if not _is_in(frame, _OURS, *LIBRARIES, "<frozen")]
    call = next(filter(None, map(_public_name, frames[own[-1] + 1 if own else 0 :])), None)
    # NumPy turns our own refusal into a ValueError when it fills an array.
    cause = error if isinstance(error, JobError) else error.__cause__
    if call:
        reason = unknown(call).reason
    elif isinstance(cause, JobError):
        reason = cause.reason
    elif isinstance(error, AttributeError) and isinstance(error.obj, Term | Terms | Holder):
        reason = unknown(f"the attribute .{error.name} of a value").reason
    else:
        text = str(error).partition("\n")[0].replace("'Terms'", "'array'").rstrip(".")
        text = text.replace("'Term'", "'number'").replace("'Whole'", "'array'")[:200]
        reason = f"tracing f(t, y, p) raised {type(error).__name__}: {text}. {REMEDY}"
    if own:
        place = traceback.extract_tb(error.__traceback__)[own[-1]]
        reason += f" See line {place.lineno} of {Path(place.filename).name}"
        reason += f": {place.line[:200]}" if place.line else "."
    return JobError("model", reason)


def _is_in(frame: FrameType, *folders: str) -> bool:
    return frame.f_code.co_filename.startswith(folders)


def _public_name(frame: FrameType) -> str | None:
    """That of a library's function, such as `scipy.optimize.brentq`."""
    if _is_in(frame, _OURS):
        return None
    module = str(frame.f_globals.get("__name__")).partition("._")[0]
    name = frame.f_code.co_name
    if (instance := frame.f_locals.get("self")) is not None:
        owner = type(instance).__name__.removesuffix("_gen")
        name = owner if name.startswith("__") else f"{owner}.{name}"
    is_wrapper = name.startswith("_") or "<locals>" in frame.f_code.co_qualname
    return None if is_wrapper else f"{module}.{name}"
