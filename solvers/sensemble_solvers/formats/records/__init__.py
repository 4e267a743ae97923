"""NONMEM's dosing records."""

from .events import RECORD_COLUMNS
from .study import Study, read_study

__all__ = ["RECORD_COLUMNS", "Study", "read_study"]
