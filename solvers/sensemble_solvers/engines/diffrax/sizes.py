"""The sizes that kernels are compiled for. There are few of them, so that few compile."""

import numpy as np

from ... import devices
from ...lowering import Task
from ...result import Route
from ...symbolic.graph import is_uniform, walk

SEGMENT_STEPS = 128
CHECKPOINTS = 32
PROBES = 3
_HOST_BUCKETS = (8, 256)
"""A chunk steps until its slowest member ends, and larger ones fall out of a CPU's cache."""
_ACCELERATOR_BUCKETS = (256, 4096, 65536)
_ARRAY_BUCKETS = (1, 4, 16, 64)
_HOST_BUDGET_BYTES = 200_000_000
_ACCELERATOR_BUDGET_BYTES = 2_000_000_000
_SHORTEST_TABLE = 4096


def table(task: Task) -> int:
    """Tables are padded to a power of 2."""
    entries = len(task.settings.table)
    return 1 if entries == 1 else max(_SHORTEST_TABLE, 1 << (entries - 1).bit_length())


def member_bytes(task: Task, route: Route) -> int:
    problem, saves, adjoint = task.problem, task.schedule.count, route.mode == "adjoint"
    blocks = 1 + PROBES if adjoint else 1 + len(problem.wrt)
    # Stages and their copies, checkpoints, and a few versions of the saved states and outputs.
    states = problem.state_count * (
        64 + 4 * saves + (2 * CHECKPOINTS + SEGMENT_STEPS if adjoint else 0)
    )
    matrices = 4 * problem.state_count**2 if route.method == "kvaerno5" else 0
    numbers = blocks * (states + 3 * saves * problem.output_count) + matrices
    if problem.has_arrays:  # Each stage keeps what its rates computed, and a gradient.
        entries = sum(node.size for node in walk(problem.rates) if not is_uniform(node))
        numbers += (blocks + 16 * adjoint) * entries + 8 * (
            problem.input_count + problem.shared_count
        )
    return numbers * np.dtype(route.dtype).itemsize


def chunk_sizes(task: Task, route: Route) -> list[int]:
    """The members in a chunk: the best number first, then the others that fit in memory."""
    on_cpu = devices.platform_of(route.device) == "cpu"
    budget = _HOST_BUDGET_BYTES if on_cpu else _ACCELERATOR_BUDGET_BYTES
    most = 1 << max(budget // member_bytes(task, route), 1).bit_length() - 1
    buckets = [min(size, most) for size in (_HOST_BUCKETS if on_cpu else _ACCELERATOR_BUCKETS)]
    if task.problem.has_arrays:  # One such member can fill a device, and padding would be dear.
        buckets = [size for size in _ARRAY_BUCKETS if size < buckets[0]] + buckets
    best = next((size for size in buckets if size >= task.members.size), buckets[-1])
    return [best, *buckets]
