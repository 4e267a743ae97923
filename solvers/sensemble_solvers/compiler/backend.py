"""From LLVM IR to machine code. As a program, it answers orders until none has come for a while.

It imports nothing but llvmlite, so that its process starts quickly.
"""

import functools
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

from llvmlite import binding as llvm

_IDLE_SECONDS = 30


def target_machine(triple: str, processor: str, features: str, effort: int) -> Any:
    if triple.startswith("nvptx"):
        _load_targets()
        options: dict[str, Any] = {}
    else:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The JIT's default, the large code model, spends an instruction on each constant's address.
        options = {"reloc": "pic", "codemodel": "small", "jit": True}
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(processor, features, opt=effort, **options)


def emit(source: str, passes: tuple[str, ...], *target: Any) -> bytes:
    """An object file, or for a card PTX."""
    machine = target_machine(*target)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        manager = llvm.create_new_module_pass_manager()
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        if machine.triple.startswith("nvptx"):
            return str(machine.emit_assembly(module)).encode()
        return bytes(machine.emit_object(module))


@functools.cache
def _load_targets() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then decides.
    orders: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                orders.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            order = orders.get(timeout=_IDLE_SECONDS)
            try:
                answer: bytes | str = emit(*order)
            except RuntimeError as error:
                answer = str(error)
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
