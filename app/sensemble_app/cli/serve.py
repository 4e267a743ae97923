"""`sensemble serve`."""

from typing import Annotated

import typer

from .options import DataDir


def serve(
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8000.")] = None,
    data_dir: DataDir = None,
    allow_no_keys: Annotated[
        bool, typer.Option("--allow-no-keys", help="Serve other machines without any key.")
    ] = False,
) -> None:
    """Run the REST service. Keys come from SENSEMBLE_API_KEYS, as owner:key pairs."""
    from ..api import server
    from ..settings import Settings

    flags = {"host": host, "port": port, "data_dir": data_dir}
    server.serve(Settings.load(**flags, allow_no_keys=allow_no_keys or None))
