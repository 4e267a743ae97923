"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The server. Its key comes from SENSEMBLE_API_KEY."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="FILE", help="Save as .npz, .json, .parquet or .csv."),
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where jobs and tensors are kept. Default: your data folder."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
