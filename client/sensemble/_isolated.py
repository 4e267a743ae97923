"""`sensemble.run` for an engine that needs its own process, which stays warm between jobs."""

import os
import queue
import threading
from typing import Any

from sensemble_solvers.analyses.tally import Tally
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.engines.contract import Engine
from sensemble_solvers.errors import JobFailedError, SensembleError
from sensemble_solvers.execution import EXPERIENCE
from sensemble_solvers.lowering import Task
from sensemble_solvers.progress import Monitor, Progress
from sensemble_solvers.result import Result, Route
from sensemble_solvers.routing import Place

from ._process import Child

_ATTEMPTS = 3
_REPORT_SECONDS = 0.1
_processes: dict[str, "_Process"] = {}
_turn = threading.Lock()


class _Process:
    def __init__(self, engine: Engine) -> None:
        environment = {**os.environ, **engine.environment()}
        self.child = Child(f"{__package__}._isolated_main", environment, engine.first_import)
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            while True:
                self.messages.put(self.child.receive())
        except EOFError:
            self.messages.put(EOFError(self.child.wait()))


def run_isolated(task: Task, route: Route, monitor: Monitor) -> tuple[Result, Tally]:
    """A process that dies is replaced, and the job starts again. Jobs take turns."""
    engine = ENGINES[route.engine]
    with _turn:
        for _ in range(_ATTEMPTS):
            if engine.name not in _processes:
                _processes[engine.name] = _Process(engine)
            is_reusable = False
            try:
                outcome, is_reusable = _ask(_processes[engine.name], (task.given, route), monitor)
            finally:
                if not is_reusable:  # Killing is also the only way to stop a kernel.
                    _processes.pop(engine.name).child.kill()
                    EXPERIENCE.forget(Place(route.engine, route.device))
            if isinstance(outcome, tuple):
                return outcome
            if isinstance(outcome, SensembleError):
                raise outcome
    raise JobFailedError(
        f"The process for {engine.name} died {_ATTEMPTS} times, last with {outcome}. Try another"
        f" solver.engine, or repair it with: sensemble engines install {engine.name}",
        "worker_crashed",
    )


def _ask(process: _Process, order: Any, monitor: Monitor) -> tuple[Any, bool]:
    """A result, an error or how the process ended; and whether it can take another job."""
    threading.Thread(target=process.child.send, args=(order,), daemon=True).start()
    phase, done = "compiling", 0
    while True:
        monitor.report(phase, done)
        try:
            message = process.messages.get(timeout=_REPORT_SECONDS)
        except queue.Empty:
            continue
        if isinstance(message, EOFError):
            return f"{message} while {phase}", False
        if not isinstance(message, Progress):
            return message[0], message[1]
        phase, done = message.phase, message.done


def _forget_processes() -> None:
    global _turn
    _turn = threading.Lock()
    _processes.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_processes)
