"""`sensemble engines install diffeqgpu`: the only place where Julia's packages are downloaded."""

import importlib.metadata
import shutil
import subprocess
import tomllib
from pathlib import Path

import sensemble
from sensemble_solvers.engines.diffeqgpu import installation

from ..faults import UsageError

_ADD_MISSING = """
import Pkg
package, version, wanted = ARGS[1], ARGS[2], ARGS[3:end]
"Sensemble" in wanted && Pkg.develop(path = package)
"PythonCall" in wanted && Pkg.add(name = "PythonCall", version = version)
"CUDA" in wanted && Pkg.add("CUDA")
import PythonCall, Sensemble  # Precompiles them. Pkg.precompile would also want a registry.
"""
_TRIAL = {
    "model": {"states": {"y": 1}, "parameters": {"k": 1}, "equations": {"y": "-k*y"}},
    "time": {"end": 1},
    "analysis": {"kind": "jacobian"},
    "solver": {"engine": "diffeqgpu"},
}


def install(cuda: bool | None) -> None:
    try:
        installation.require_juliacall()
        own = installation.own_environment()
    except installation.NotInstalledError as error:
        raise UsageError(str(error)) from None
    cuda = bool(shutil.which("nvidia-smi")) if cuda is None else cuda
    print(
        f"Setting up Julia's packages{', with CUDA' if cuda else ''}. This can take ten minutes.",
        flush=True,
    )
    try:
        _add_to(*own, cuda) if own else _resolve(cuda)
    except Exception as error:  # juliapkg raises plain exceptions.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise sensemble.SensembleError(
            f"Julia could not be set up ({cause})."
            " Check the messages above, and that this machine reaches Julia's package server."
        ) from None
    print("Solving a trial job.", flush=True)
    route = sensemble.run(_TRIAL, progress=True).route
    print(f"diffeqgpu is ready, and runs on {route.device}.")


def _resolve(cuda: bool) -> None:
    """juliapkg finds our package by its `juliapkg.json`, and fetches Julia if it must."""
    import juliapkg

    if cuda:
        project = tomllib.loads((installation.package_folder() / "Project.toml").read_text())
        juliapkg.add("CUDA", project["weakdeps"]["CUDA"], version=project["compat"]["CUDA"])
    juliapkg.resolve(force=True)


def _add_to(executable: str, project: str, cuda: bool) -> None:
    Path(project).mkdir(parents=True, exist_ok=True)
    present = installation.read_versions(project)
    wanted = [name for name in ("Sensemble", "PythonCall", *["CUDA"] * cuda) if name not in present]
    arguments = [
        str(installation.package_folder()),
        importlib.metadata.version("juliacall"),
        *wanted,
    ]
    flags = [f"--project={project}", "--startup-file=no", "-e", _ADD_MISSING]
    if code := subprocess.run([executable, *flags, *arguments]).returncode:
        raise OSError(f"it ended with exit code {code}")
