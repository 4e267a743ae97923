"""`python -m benchmarks accuracy`: a line for each run, and then the tables of the docs."""

import argparse
import sys

from .family import SAVES
from .kinds import FAMILIES as BEYOND_PEERS
from .measure import BOUND
from .sweep import FAMILIES, KINDS, TOLERANCES, sweep

_LINE = "{:<11}{:<8}{:>6}{:>10}{:>9}{:>8}{:>7}  {}"


def main(arguments):
    asked = _parse(arguments)
    if asked.peers:
        print(_table_of_peers(asked))
        return
    print(_LINE.format("family", "kind", "rtol", "worst", f"> {BOUND}", "failed", "steps", "who"))
    found, solver = {}, {"engine": asked.engine, "method": asked.method, "device": asked.device}
    counts = dict.fromkeys(asked.kind, asked.members)
    if "adjoint" in counts:
        counts["adjoint"] = min(asked.members, asked.adjoint_members)
    for name in asked.families:
        scores = sweep(FAMILIES[name], counts, asked.rtol, asked.seed, **solver)
        for (kind, rtol), score in scores.items():
            print(_line(name, kind, rtol, score), flush=True)
        found[name] = scores
    if asked.markdown:
        print(f"\n{_table(found, asked.kind, asked.rtol)}")
    if missed := [name for name in found if any(s.past or s.failed for s in found[name].values())]:
        sys.exit(f"Members failed, or are past {BOUND} tolerances, in: {', '.join(missed)}.")


def _parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks accuracy")
    add = parser.add_argument
    add("families", nargs="*", default=list(FAMILIES), help=f"default: {' '.join(FAMILIES)}")
    add("--members", type=_count, default=10**6, help="default: 1e6")
    add("--adjoint-members", type=_count, default=200_000, help="at most this many; default: 2e5")
    add("--rtol", type=float, nargs="+", default=TOLERANCES, help="atol is a thousandth of it")
    add("--kind", choices=KINDS, nargs="+", default=list(KINDS))
    for field in ("engine", "method", "device"):
        add(f"--{field}", default="auto", help=f"the job's solver.{field}")
    add("--peers", type=_count, metavar="MEMBERS", help="only compare with SciPy and Diffrax")
    add("--seed", type=int, default=0)
    add("--markdown", action="store_true", help="end with the table of docs/accuracy.md")
    asked = parser.parse_args(arguments)
    if unknown := [name for name in asked.families if name not in FAMILIES]:
        parser.error(f"there is no family {unknown[0]!r}. Choose from {', '.join(FAMILIES)}.")
    return asked


def _count(text):
    if not 1 <= float(text) <= 1e9:
        raise argparse.ArgumentTypeError("give a number from 1 to 1e9.")
    return int(float(text))


def _line(name, kind, rtol, score):
    who = _member(score.worst_member)
    if score.failed:
        who += f"; failed: {_member(score.failed_member)}"
    counts = f"{score.past:,}", f"{score.failed:,}", f"{score.steps / score.members:.0f}"
    return _LINE.format(name, kind, _power(rtol), _figure(score.worst), *counts, who)


def _member(values):
    return " ".join(f"{n}={x:.9g}" for n, x in values.items())


def _table(found, kinds, tolerances):
    head = ["family", *kinds, f"past {BOUND}", "failed", "saves left out"]
    rows = []
    for name, scores in found.items():
        worst = (
            " / ".join(_figure(scores[k, rtol].worst) for rtol in tolerances if (k, rtol) in scores)
            for k in kinds
        )
        past, failed = (sum(getattr(s, n) for s in scores.values()) for n in ("past", "failed"))
        loosest = scores[kinds[0], max(tolerances)]
        share = f"{loosest.left_out / loosest.members / SAVES:.1%}" if loosest.left_out else ""
        rows.append([name, *worst, f"{past:,}", f"{failed:,}", share])
    return _markdown(head, rows)


def _table_of_peers(asked):
    from .peers import PEERS, score_of

    def cell(score):
        counts = {f"past {BOUND}": score.past, "failed": score.failed}
        notes = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return _figure(score.worst) + f" ({notes})" * bool(notes)

    rows, (rtol, *_) = [], (1e-6,) if asked.rtol is TOLERANCES else asked.rtol
    for family in (FAMILIES[name] for name in asked.families if FAMILIES[name] not in BEYOND_PEERS):
        counts, solver = {"states": asked.peers}, {"engine": asked.engine, "method": asked.method}
        ours = sweep(family, counts, [rtol], asked.seed, **solver)["states", rtol]
        theirs = (score_of(peer, family, asked.peers, rtol, asked.seed) for peer in PEERS.values())
        rows.append([family.name, *map(cell, (ours, *theirs))])
    return _markdown(["family", "Sensemble", *PEERS], rows)


def _markdown(head, rows):
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def _power(rtol):
    return f"{rtol:.0e}".replace("e-0", "e-")


def _figure(x):
    return f"{x:.1f}" if x < 10 else f"{x:,.0f}" if x < 1e5 else f"{x:.0e}".replace("e+0", "e")
