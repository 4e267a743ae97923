"""From LLVM IR to machine code, and from machine code to something that Python can call."""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import llvmlite
from llvmlite import binding as llvm

from .....compiler import Order, compile_one
from .....compiler.backend import target_machine

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    compiler: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


@functools.cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    except RuntimeError:  # LLVM cannot list them everywhere; the name then implies them.
        features = ""
    compiler = f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info[0]}"
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, compiler)


def order(source: str, processor: Processor, effort: int = 2) -> Order:
    """The code arrives vectorised and without repeats, so a few cheap passes are enough."""
    passes = ("sroa", "instruction_combine", "loop_rotate", "simplify_cfg")
    return Order(source, passes, *processor[:3], effort)


def compile_object(source: str, processor: Processor) -> bytes:
    return compile_one(order(source, processor))


class Library:
    """Loaded machine code, which is freed with this object."""

    def __init__(self, *objects: bytes) -> None:
        # llvmlite's memory manager keeps the sections together, as the small code model needs.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), target_machine(*host()[:3], 2), use_lmm=True
        )
        self._objects = objects
        for machine_code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

    def function(self, name: str) -> Callable[[int, int], None]:
        """Takes the addresses of the arguments and the workspace, and releases the GIL."""
        return _SIGNATURE(self.address(name))

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
