"""From a problem to PTX, which the driver assembles for whichever card it has."""

from .....compiler import Order, compile_one
from .....problem import Problem
from ...codegen.layout import word_count
from ...writer import write_kernel
from .code import ThreadCode
from .driver import OLDEST_CARD

_TRIPLE = "nvptx64-nvidia-cuda"
_MOST_COMPONENTS_IN_REGISTERS = 64
_LONGEST_INLINED_KERNEL = 150_000
"""In lines of IR. The assembler's time grows faster than this does."""
_MOST_WORDS_BY_VALUE = 4096 // 8


def write_threads(problem: Problem, method: str, adjoint: bool, dtype: str) -> ThreadCode:
    components = problem.state_count * (3 if adjoint else 1 + len(problem.wrt))
    if components <= _MOST_COMPONENTS_IN_REGISTERS:
        words = word_count(problem)
        code = ThreadCode(dtype, True, words if words <= _MOST_WORDS_BY_VALUE else 0)
        write_kernel(code, problem, method, adjoint)
        if code.inlined_length <= _LONGEST_INLINED_KERNEL and not code.global_bytes:
            return code
    write_kernel(code := ThreadCode(dtype, False), problem, method, adjoint)
    return code


def compile_ptx(code: ThreadCode) -> str:
    """The first SROA frees the arrays' addresses, and the second their entries."""
    passes: tuple[str, ...] = ("sroa", "instruction_combine", "simplify_cfg")
    if code.in_registers:
        inlining = ("always_inliner", "global_dead_code_eliminate", "sroa", "sccp")
        passes = (*inlining, *passes, *passes, "jump_threading", "aggressive_dce")
    target = (_TRIPLE, "sm_{}{}".format(*OLDEST_CARD), "+ptx60", 2)
    return compile_one(Order(str(code), (*passes, "loop_rotate", "simplify_cfg"), *target)).decode()
