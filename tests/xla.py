"""Most tests solve a few members, so XLA's compiler would cost far more than its code saves."""

import os
from functools import partialmethod
from importlib.metadata import version

from sensemble_solvers import devices
from sensemble_solvers.engines import ENGINES
from sensemble_solvers.memo import Memo

# Each option with its quick value and its default.
_OPTIONS = {
    "xla_backend_optimization_level": (0, 3),
    "xla_cpu_parallel_codegen_split_count": (1, 32),
}
if version("jaxlib").startswith("0.10."):  # XLA aborts at a flag that it does not know.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = (False, True)
_QUICK = " ".join(f"--{name}={str(quick).lower()}" for name, (quick, _) in _OPTIONS.items())


def compile_quickly():
    """For this process and those it starts. On a card, tests run the code that users get."""
    if not devices.has_jax_plugin():
        os.environ.setdefault("XLA_FLAGS", _QUICK)
        os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")


def optimise_diffrax(monkeypatch):
    """Its kernels are compiled anew, with XLA's defaults."""
    from jax.stages import Lowered

    if os.environ.get("XLA_FLAGS") == _QUICK:
        defaults = {name: default for name, (_, default) in _OPTIONS.items()}
        monkeypatch.setattr(Lowered, "compile", partialmethod(Lowered.compile, defaults))
        monkeypatch.setattr(ENGINES["diffrax"], "_kernels", Memo(64))


def two_devices():
    """The environment of a process in which JAX takes the CPU for two devices."""
    flags = os.environ.get("XLA_FLAGS", "")
    return {"XLA_FLAGS": f"{flags} --xla_force_host_platform_device_count=2".strip()}
