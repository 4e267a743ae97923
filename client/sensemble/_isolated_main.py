"""The other end of `_isolated`: it is sent jobs, and answers with progress and then an outcome."""

import os
from typing import Any

from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.errors import SensembleError
from sensemble_solvers.execution import execute

from ._process import connect_to_parent


def main() -> None:
    parent = connect_to_parent()
    while True:
        try:
            outcome: Any = execute(parent.receive(), parent.send)
            device, transfers = outcome.route.device, outcome.transfers
            outcome.arrays = {n: devices.to_host(a, device, transfers) for n, a in outcome.items()}
        except SensembleError as error:
            outcome = error
        except EOFError:
            os._exit(0)
        parent.send((outcome, not any(engine.is_spent() for engine in ENGINES.values())))
        del outcome
