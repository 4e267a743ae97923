"""Small named records, as results carry them."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self


class Record(Mapping[str, Any]):
    """A dataclass that also reads as the JSON object that stands for it over HTTP."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Fields that a newer version added are passed over."""
        return cls(**{key: fields[key] for key in cls.__dataclass_fields__ if key in fields})

    def __getitem__(self, name: str) -> Any:
        if name not in self.__dataclass_fields__:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dataclass_fields__)

    def __len__(self) -> int:
        return len(self.__dataclass_fields__)
