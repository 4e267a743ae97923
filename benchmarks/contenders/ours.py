"""Sensemble through `sensemble.run`, checks and all, with the method left on auto."""

from functools import partial

import sensemble


def configurations(model, kind, engine="fused"):
    def solve(tolerance, members):
        job = model.job(members, kind, engine=engine, rtol=tolerance, atol=tolerance)
        return sensemble.run(job)["y" if kind == "solve" else "jacobian"][:, 0]

    yield "method auto", lambda tolerance: partial(solve, tolerance)
