"""The `population` of a job: how subjects differ, and how they are measured."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from .. import limits
from ..errors import quote, suggest
from .base import Expression, Names, Positive, Reference, Spec, refusal
from .correlation import Correlation, correlation_matrix


class Observation(Spec):
    """A measurement is normal. Both expressions may read the columns of its row."""

    mean: Expression = Field(description="What it would be without error.", examples=["cp"])
    sd: Expression = Field(
        description="Its standard deviation.", examples=["sqrt(add^2 + (prop*cp)^2)"]
    )


class Population(Spec):
    """Random effects, which are normal with mean 0, and the residual error."""

    random: dict[Reference, Positive] = Field(
        min_length=1,
        max_length=limits.RANDOM_EFFECTS,
        description="Parameters of the model that each subject draws, with their variances.",
        examples=[{"eta_cl": 0.3, "eta_v": 0.1}],
    )
    blocks: list[Names] = Field(
        default_factory=list,
        max_length=limits.RANDOM_EFFECTS,
        description="Groups of them whose correlations a fit estimates.",
        examples=[[["eta_cl", "eta_v"]]],
    )
    correlation: Correlation = Field(
        default=None,
        description="Pairs, or a matrix in the order of random. A fit starts from it. Default: 0.",
        examples=[{"eta_cl": {"eta_v": 0.5}}],
    )
    fixed: Names | None = Field(
        default=None, description="Those whose variance a fit leaves as it is."
    )
    observation: Observation | None = Field(default=None, description="The residual error.")

    @property
    def omega(self) -> NDArray[Any]:
        """The covariance matrix of the random effects."""
        sd = np.sqrt(list(self.random.values()))
        return np.asarray(correlation_matrix(self.correlation, [*self.random]) * np.outer(sd, sd))

    @model_validator(mode="after")
    def _check(self) -> Self:
        grouped = [name for block in self.blocks for name in block]
        for field, names in (("blocks", grouped), ("fixed", self.fixed or [])):
            if unknown := next((name for name in names if name not in self.random), None):
                reason = f"{quote(unknown)} is not under random. {suggest(unknown, self.random)}"
                raise refusal(reason, field)
        if twice := next((name for name in grouped if grouped.count(name) > 1), None):
            raise refusal(f"{twice!r} is in two blocks. Join them.", "blocks")
        if both := next((name for name in self.fixed or () if name in grouped), None):
            raise refusal(f"{both!r} is in a block, which is estimated whole. Remove one.", "fixed")
        correlation_matrix(self.correlation, list(self.random))
        return self
