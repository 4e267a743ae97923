"""Tables as people save them: CSV, TSV, xlsx, Parquet, npy and npz."""

from .reading import read_table
from .table import Table

__all__ = ["Table", "read_table"]
