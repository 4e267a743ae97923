"""A traced model's rates at its initial values, with no solver."""

import numpy as np
from scipy.sparse import coo_array

from sensemble_solvers.tracing.traces import Traced, Trial


def rates_of(model, time):
    """With the gradient of their sum, by name."""
    point = {n: np.asarray(x, float) for n, x in (model.states | model.parameters).items()}
    constants = {
        name: coo_array((x.values, (x.rows.astype(int), x.columns.astype(int))), x.shape)
        if hasattr(x, "rows")
        else np.asarray(x)
        for name, x in model.constants.items()
    }
    tables = {name: table.model_dump(exclude_none=True) for name, table in model.tables.items()}
    trial = Trial(Traced(model.equations, model.definitions, tables, constants), time, point)
    rates = np.concatenate([*trial.rates().values()])
    return rates, trial.gradient(np.ones(len(rates)))
