"""What people call a job, and who may read it. No solver reads any of this."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from .. import limits
from ..errors import quote
from .base import Spec, refusal
from .messages import to_job_error

OWNER = re.compile(r"[\w.@-]{1,64}")


def _text(longest: int, breaks: str = "") -> BeforeValidator:
    def check(value: Any) -> str:
        if not isinstance(value, str):
            raise refusal(f"expected text, not {quote(value)}. Put it in quotes.")
        if len(value) > longest:
            raise refusal(f"it has {len(value):,} characters, and the limit is {longest:,}.")
        for letter in value:
            if unicodedata.category(letter) in ("Cc", "Cs") and letter not in breaks:
                raise refusal(f"it holds the control character {letter!a}. Remove it.")
        return value

    return BeforeValidator(check)


def _not_blank(tag: str) -> str:
    if not tag.strip():
        raise refusal("a tag is empty. Remove it.")
    return tag


def _owner(name: str) -> str:
    if not OWNER.fullmatch(name):
        raise refusal(f"{quote(name)} is no owner's name, which has letters, digits and . @ _ -")
    return name


_listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
_once_each = AfterValidator(lambda entries: list(dict.fromkeys(entries)))
_Tag = Annotated[str, _text(limits.TAG_LENGTH), AfterValidator(_not_blank)]
_Owner = Annotated[str, _text(limits.TAG_LENGTH), AfterValidator(_owner)]


class Caption(Spec):
    """A server lists a job by these, and they can be changed afterwards."""

    name: Annotated[str, _text(limits.NAME_LENGTH)] | None = Field(
        default=None, description="One line. It need not be unique.", examples=["Dose screen"]
    )
    description: Annotated[str, _text(limits.DESCRIPTION_LENGTH, "\t\r\n")] | None = Field(
        default=None, description="Any plain text."
    )
    tags: Annotated[list[_Tag], Field(max_length=limits.TAGS), _listed, _once_each] = Field(
        default_factory=list, description="Texts to find the job by.", examples=[["screen"]]
    )
    share: Annotated[list[_Owner], Field(max_length=limits.TAGS), _listed, _once_each] = Field(
        default_factory=list, description="Other owners on the server who may read the job."
    )


def checked_caption(given: Any) -> dict[str, Any]:
    """Just the fields that were given."""
    try:
        return Caption.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise to_job_error(error) from None
