"""A short-lived process that says what the engines offer, since finding out loads them."""

from sensemble._process import connect_to_parent
from sensemble_solvers.engines import ENGINES


def main() -> None:
    connect_to_parent().send([engine.describe() for engine in ENGINES.values()])
