"""`sensemble engines`."""

import json

import typer

import sensemble
from sensemble_solvers.engines import ENGINES

from .options import Json, Server
from .summary import table

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def engines(context: typer.Context, as_json: Json = False, server: Server = None) -> None:
    """List the engines, with their devices, methods and modes."""
    if context.invoked_subcommand:
        return
    if server:
        with sensemble.Client(server) as client:
            found = client.engines()
    else:
        found = [dict(engine.describe()) for engine in ENGINES.values()]
    if as_json:
        print(json.dumps(found, indent=2))
        return
    lists = ("devices", "methods", "modes")
    rows = [[e["name"], *(", ".join(e[key]) or "none" for key in lists)] for e in found]
    print("\n".join(table([["engine", *lists], *rows])), end="\n\n")
    for engine in found:
        print(f"{engine['name']}: {engine['detail']}")
