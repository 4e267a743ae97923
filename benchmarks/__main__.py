"""`python -m benchmarks [NAME ...]` gives the tables and plots of `docs/performance.md`.

`python -m benchmarks accuracy` gives those of `docs/accuracy.md`, and has options of its own.
"""

import importlib
import os
import subprocess
import sys

PINNED = dict.fromkeys(
    (
        "race",
        "stiff",
        "gradients",
        "arrays",
        "hessians",
        "equations",
        "precision",
        "nuts",
        "biology",
        "answers",
        "profiles",
    ),
    True,
)
PINNED |= dict.fromkeys(("collection", "sizes", "routing", "scaling", "service", "cluster"), False)
PINNED["populations"] = False


def run_in_turn(names):
    """Each in a process of its own. One that fails does not cost the rest."""
    lines, failed = {}, []
    for name in names:
        command = [sys.executable, "-m", __package__, name]
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        print(f"{name}\n\n{run.stdout}", flush=True)
        lines[name] = [*run.stdout.splitlines(), ""]
        failed += [name] * bool(run.returncode)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")
    if lines.keys() == PINNED.keys():
        from .chart import draw

        draw(line for name in names if PINNED[name] for line in lines[name])


def main(names):
    if names[:1] == ["accuracy"]:
        importlib.import_module(f"{__package__}.accuracy.report").main(names[1:])
        return
    if len(names) != 1:
        run_in_turn(names or list(PINNED))
        return
    if names[0] not in PINNED:
        sys.exit(f"There is no benchmark {names[0]!r}. Choose from {', '.join(PINNED)}.")
    if PINNED[names[0]]:  # Before JAX loads, since it sizes its thread pools then.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    importlib.import_module(f"{__package__}.{names[0]}").main()


if __name__ == "__main__":
    main(sys.argv[1:])
