"""The `progress` argument: a bar on standard error, or the caller's own function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sensemble_solvers.progress import Progress

Listener = Callable[[Progress], object]


@contextmanager
def listening(progress: bool | Listener | None) -> Iterator[Listener | None]:
    if callable(progress) or not progress:
        yield progress or None
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield None
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,} of {task.fields[members]:,} members"),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=None, members=0)
        yield lambda now: bar.update(
            task, description=now.phase, completed=now.done, total=now.total, members=now.total
        )
