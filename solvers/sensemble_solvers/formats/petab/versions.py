"""Reading the tables of each version with the petab library."""

import difflib
import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import petab.v1 as v1
import sympy
from petab.v1.math import sympify_petab
from pydantic import ValidationError

from ...errors import JobError, quote
from ...symbolic.formulas import named
from .description import Description, Experiment, Measurement, Observable, Parameter, Prior, Written
from .files import FIELD, Index, find_index
from .formulas import translated

_OPTIONAL_COLUMNS = """preequilibrationConditionId observableParameters noiseParameters
observableTransformation noiseDistribution objectivePriorType objectivePriorParameters nominalValue
experimentId observablePlaceholders noisePlaceholders priorDistribution priorParameters"""


def describe(files: Mapping[str, str]) -> Description:
    index = find_index(files)
    try:
        tables = {kind: _table(files, names) for kind, names in index.tables.items()}
        if len(tables["mapping"]):
            _require_plain_mapping(tables["mapping"])
        if lacking := [
            k for k in ("parameter", "observable", "measurement") if not len(tables[k].columns)
        ]:
            raise JobError(FIELD, f"it has no {lacking[0]} table. Add one.")
        found = (_first if index.version == 1 else _second)(files[index.model], tables, index)
        return found._replace(warnings=tuple(_misspelt_columns(tables)))
    except (
        AssertionError,
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = " ".join(_cause(error).split())[:400].rstrip(".")
        raise JobError(FIELD, f"its tables are not valid: {cause}. Repair them.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"an id or a column is missing: {error}"
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    column, given = ".".join(map(str, first["loc"])), first["input"]
    if first["type"] == "missing":
        return f"the column {column} is missing"
    cause = first.get("ctx", {}).get("error") or first["msg"]
    return f"{column} is {quote(given)}: {cause}" if column else str(cause)


def _table(files: Mapping[str, str], names: list[str]) -> Any:
    def read(name: str) -> Any:
        text = files[name].lstrip("\ufeff")
        header = next(iter(text.strip("\r\n").splitlines()), "")
        if "\t" not in header and not header.strip('" ').isidentifier():
            raise JobError(
                FIELD,
                f"{quote(name)} begins with {quote(header)}. Begin it with its header, and"
                " separate the cells with tabs.",
            )
        frame = pd.read_csv(io.StringIO(text), sep="\t", index_col=False, skipinitialspace=True)
        frame = frame.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
        return frame.rename(columns=str.strip).dropna(how="all")

    return pd.concat(map(read, names), ignore_index=True) if names else pd.DataFrame()


def _misspelt_columns(tables: dict[str, Any]) -> Iterator[str]:
    """A table may have columns of its own, so only one that is nearly a known one is suspect."""
    known = {name.lower(): name for name in _OPTIONAL_COLUMNS.split()}
    for kind in ("measurement", "observable", "parameter"):
        for header in set(tables[kind].columns) - set(known.values()):
            if near := difflib.get_close_matches(header.lower(), known, 1, cutoff=0.92):
                yield f"The column {header} is not used. Did you mean {known[near[0]]}?"


def _require_plain_mapping(mapping: Any) -> None:
    for row in mapping.to_dict("records"):
        if _given(row.get("modelEntityId")) not in (None, row["petabEntityId"]):
            raise JobError(
                FIELD, "a mapping table's aliases are not supported. Use the model's ids."
            )


def _given(cell: Any, default: Any = None) -> Any:
    return default if pd.isna(cell) or cell == "" else cell


def _value(cell: Any) -> Any:
    """A number, or a formula. None where it is NaN."""
    try:
        number = float(cell)
    except (TypeError, ValueError):
        if isinstance(cell, str) and cell.strip().isidentifier():
            return Written(named(cell.strip()), frozenset([cell.strip()]))
        formula = cell if isinstance(cell, sympy.Basic) else sympify_petab(cell, evaluate=False)
        return _written(formula)
    return None if math.isnan(number) else number


def _written(formula: Any) -> Written:
    return Written(translated(formula), frozenset(map(str, getattr(formula, "free_symbols", ()))))


def _first(sbml: str, tables: dict[str, Any], _: Index) -> Description:
    parameters = v1.get_parameter_df(tables["parameter"])
    v1.assert_unique_parameter_ids(parameters)
    v1.assert_parameter_scale_is_valid(parameters)
    v1.assert_parameter_estimate_is_boolean(parameters)
    observables = v1.get_observable_df(tables["observable"])
    v1.assert_unique_observable_ids(observables)
    v1.assert_noise_distributions_valid(observables)
    conditions = v1.get_condition_df(tables["condition"]).drop(
        columns="conditionName", errors="ignore"
    )
    changes = {
        str(name): {target: v for target, cell in row.items() if (v := _value(cell)) is not None}
        for name, row in conditions.to_dict("index").items()
    }
    v1.assert_measurements_not_null(tables["measurement"])
    measurements = [
        Measurement(
            row["observableId"],
            (_given(row.get("preequilibrationConditionId")), row["simulationConditionId"]),
            float(row["time"]),
            float(row["measurement"]),
            *(
                tuple(map(_value, v1.split_parameter_replacement_list(row.get(column))))
                for column in ("observableParameters", "noiseParameters")
            ),
        )
        for row in tables["measurement"].to_dict("records")
    ]
    experiments = {
        (before, own): Experiment(
            None if before is None else changes[str(before)], changes[str(own)]
        )
        for before, own in (each.experiment for each in measurements)
    }
    return Description(
        sbml,
        {name: _first_parameter(name, row) for name, row in parameters.to_dict("index").items()},
        {name: _first_observable(name, row) for name, row in observables.to_dict("index").items()},
        experiments,
        measurements,
    )


def _first_parameter(name: str, row: dict[str, Any]) -> Parameter:
    kind, numbers = (_given(row.get(f"objectivePrior{part}")) for part in ("Type", "Parameters"))
    prior = None
    if numbers is not None:
        prior = Prior(
            name, kind or "parameterScaleUniform", tuple(map(float, str(numbers).split(";")))
        )
    elif kind not in (None, "uniform", "parameterScaleUniform"):
        raise ValueError(f"the prior {kind} lacks its objectivePriorParameters")
    return Parameter(
        float(_given(row.get("nominalValue"), math.nan)),
        bool(int(row["estimate"])),
        row["parameterScale"],
        (float(row["lowerBound"]), float(row["upperBound"])),
        prior,
    )


def _first_observable(name: str, row: dict[str, Any]) -> Observable:
    formula, noise = (_value(row[column]) for column in ("observableFormula", "noiseFormula"))
    if formula is None or noise is None:
        raise ValueError(f"the observable {name} lacks a formula")
    used = {symbol for each in (formula, noise) for symbol in getattr(each, "symbols", ())}

    def placeholders(kind: str) -> tuple[str, ...]:
        names = [f"{kind}Parameter{n}_{name}" for n in range(1, len(used) + 1)]
        return tuple(each for each in names if each in used)

    return Observable(
        formula,
        noise,
        placeholders("observable"),
        placeholders("noise"),
        _given(row.get("observableTransformation"), "lin"),
        _given(row.get("noiseDistribution"), "normal"),
    )


def _second(sbml: str, tables: dict[str, Any], _: Index) -> Description:
    from petab import v2

    def rows(kind: str) -> list[Any]:
        if not len(tables[kind]):
            return []
        return list(getattr(v2.core, f"{kind.title()}Table").from_df(tables[kind]).elements)

    changes = {
        c.id: [(x.target_id, _value(x.target_value)) for x in c.changes] for c in rows("condition")
    }
    experiments: dict[Any, Experiment] = {None: Experiment(None, {})}
    for experiment in rows("experiment"):
        periods: dict[float, dict[str, Any]] = {}
        for period in experiment.periods:
            own = periods.setdefault(period.time, {})
            for target, value in (x for name in period.condition_ids for x in changes[name]):
                if own.setdefault(target, value) != value:
                    raise ValueError(
                        f"the experiment {experiment.id} gives {target} two values at time"
                        f" {period.time:g}"
                    )
        before, timed = periods.pop(-math.inf, None), sorted(periods.items()) or [(0.0, {})]
        start, first = timed[0]
        if before is None:
            experiments[experiment.id] = Experiment(None, first, start, tuple(timed[1:]))
        else:
            experiments[experiment.id] = Experiment(before, {}, start, tuple(timed))
    measurements = [
        Measurement(
            m.observable_id,
            m.experiment_id,
            m.time,
            m.measurement,
            tuple(map(_value, m.observable_parameters)),
            tuple(map(_value, m.noise_parameters)),
        )
        for m in rows("measurement")
    ]
    used = {each.experiment: experiments[each.experiment] for each in measurements}
    listed = rows("parameter")
    has_priors = any(each.estimate and each.prior_distribution for each in listed)
    parameters = {each.id: _second_parameter(each, has_priors) for each in listed}
    observables = {each.id: _second_observable(each) for each in rows("observable")}
    return Description(sbml, parameters, observables, used, measurements, has_lasting_changes=True)


def _second_parameter(each: Any, has_priors: bool) -> Parameter:
    """Where any parameter has a prior, the others are uniform between their bounds."""
    low, high, nominal = (
        math.nan if x is None else x for x in (each.lb, each.ub, each.nominal_value)
    )
    prior = None
    if each.prior_distribution is not None:
        name = str(each.prior_distribution)
        prior = Prior(each.id, name, tuple(each.prior_parameters), (low, high))
    elif has_priors and 0 < high - low < math.inf:
        prior = Prior(each.id, "uniform", (low, high))
    return Parameter(nominal, each.estimate, "lin", (low, high), prior)


def _second_observable(each: Any) -> Observable:
    *transformation, distribution = each.noise_distribution.value.split("-")
    placeholders = (
        tuple(map(str, own)) for own in (each.observable_placeholders, each.noise_placeholders)
    )
    formulas = map(_written, (each.formula, each.noise_formula))
    return Observable._make([*formulas, *placeholders, [*transformation, "lin"][0], distribution])
