"""Families with algebraic equations, delays and steady states."""

import math

import numpy as np

from .family import Family
from .special import positive


def _buffer(t, k, total, kd):
    """The free share f of a drug is cleared, and the total is f + b f/(kd + f), with b = 10."""
    first = (total - kd - 10 + np.sqrt((total - kd - 10) ** 2 + 4 * kd * total)) / 2

    def clock(u):
        f = np.exp(u)
        return u + 10 / kd * (u - np.log(kd + f)) + 10 / (kd + f)

    goal = clock(np.log(first)) - k * t
    low, high = np.full(goal.shape, -200.0), np.full(goal.shape, 10.0)
    real_kd = kd.real
    for _ in range(50):
        u = (low + high) / 2
        f = np.exp(u)
        is_high = u + 10 / real_kd * (u - np.log(real_kd + f)) + 10 / (real_kd + f) > goal.real
        low, high = np.where(is_high, low, u), np.where(is_high, u, high)
    for _ in range(2):
        u = u - (clock(u) - goal) / (1 + 10 * kd / (kd + np.exp(u)) ** 2)
    free = np.exp(u)
    return free + 10 * free / (kd + free), free


BUFFER = Family(
    "buffer",
    {
        "states": {"amount": "total", "free": "total"},
        "equations": {"amount": "-k*free"},
        "algebraic": {"free": "(amount - free)*(kd + free) - 10*free"},
    },
    end=20,
    draw=lambda random: {
        "k": random.loguniform(0.05, 5),
        "total": random.loguniform(1, 100),
        "kd": random.loguniform(0.05, 20),
    },
    solution=_buffer,
)


def _feedback(t, a, lag):
    """The method of steps."""
    return [
        sum((-a * positive(t - (n - 1) * lag)) ** n / math.factorial(n) for n in range(1, 36)) + 1
    ]


FEEDBACK = Family(
    "feedback",
    {"states": {"y": 1}, "equations": {"y": "-a*delay(y, lag)"}},
    end=4,
    draw=lambda random: {"a": random.loguniform(0.1, 1.2), "lag": random.loguniform(0.001, 3)},
    solution=_feedback,
    has_adjoint=False,
)


def _binding(t, dose, total, on, off):
    s = dose + total + off / on
    bound = 2 * dose * total / (s + np.sqrt((dose - total) ** 2 + off / on * (s + dose + total)))
    return [x + 0 * t for x in (dose - bound, total - bound, bound)]


BINDING = Family(
    "binding",
    {
        "states": {"ligand": "dose", "receptor": "total", "bound": 0},
        "reactions": [
            {"equation": "ligand + receptor -> bound", "rate": "on*ligand*receptor - off*bound"}
        ],
    },
    end=1,
    draw=lambda random: {
        "dose": random.loguniform(0.01, 100),
        "total": random.loguniform(0.1, 10),
        "on": random.loguniform(0.01, 1000),
        "off": random.loguniform(0.001, 100),
    },
    solution=_binding,
    is_steady=True,
)

FAMILIES = (BUFFER, FEEDBACK, BINDING)
