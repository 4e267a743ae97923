"""What dosing records do to y' = -k y, in closed form. Complex parameters give derivatives."""

import numpy as np


def rows(text):
    header, *lines = (line.split() for line in text.strip().splitlines())
    return {"rows": [dict(zip(header, line, strict=True)) for line in lines]}


def left_of(age, amount, duration, k):
    """Of doses that began so long ago."""
    age = age[age.real >= 0]
    if duration == 0:
        return (amount * np.exp(-k * age)).sum()
    since_end = np.where((age - duration).real > 0, age - duration, 0)
    return (amount / duration / k * (np.exp(-k * since_end) - np.exp(-k * age))).sum()


def levels(table, k, uptake):
    """At each observation of one subject. `uptake(row)` gives the lag, F, rate and duration."""
    given, found = [], []
    for row in table:
        kind, steady, time = row["EVID"], row.get("SS", 0), row["TIME"]
        given = [] if kind >= 3 or steady == 1 else given
        given += [row] if kind in (1, 4) else []
        if kind == 0:
            found.append(sum(_level(dose, time - dose["TIME"], k, *uptake(dose)) for dose in given))
    return np.array(found)


def _level(dose, age, k, lag, share, rate, duration):
    code, every, amount = dose.get("RATE", 0), dose.get("II", 0), share * dose["AMT"]
    rate = rate if code == -1 else code
    if dose["AMT"] == 0:
        return rate / k * np.exp(-k * age)
    duration = duration if code == -2 else amount / rate if code else 0
    earlier = int((40 / k + lag + duration).real / every) if dose.get("SS") else 0
    numbers = np.arange(-earlier, dose.get("ADDL", 0) + 1)
    return left_of(age - lag - every * numbers + 0j, amount, duration, k)


def random_subject(rng):
    """With every kind of row, and a formulation that changes between them."""
    table, time = [], 0.0
    for _ in range(rng.integers(1, 6)):
        kind, steady = int(rng.choice([1, 1, 1, 4, 3])), int(rng.choice([0, 0, 1, 2]))
        time = rng.uniform(0, 30) if kind > 1 else time + rng.uniform(0, 9)
        row = {"TIME": time, "EVID": kind, "FORM": int(rng.integers(2))}
        if kind != 3:
            row |= {"AMT": rng.uniform(5, 50), "RATE": float(rng.choice([0, 0, -1, -2, 1.5, 40]))}
            row |= {"SS": steady, "II": rng.uniform(2, 12), "ADDL": int(rng.choice([0, 0, 3]))}
        if kind != 3 and steady and rng.random() < 0.2:
            row |= {"AMT": 0, "RATE": float(rng.choice([-1, 3])), "II": 0, "ADDL": 0}
        table.append(row)
        for _ in range(rng.integers(1, 4)):
            time += rng.uniform(0, 6) * rng.integers(0, 5)
            table.append({"TIME": time, "EVID": 0, "FORM": int(rng.integers(2))})
    return table
