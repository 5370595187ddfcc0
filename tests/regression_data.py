"""Readers of the public regression data."""

import re

import numpy as np

#: Each file's polynomial degree.
NIST = {"Longley": 1, "Norris": 1, "Wampler1": 5}


def nist(data, name):
    """The design, with its column of ones first, the response and the certified coefficients."""
    path = data / "regression" / f"{name}.dat"
    table = np.loadtxt(path, skiprows=60)
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.MULTILINE), float)
    powers = [table[:, 1:] ** power for power in range(1, NIST[name] + 1)]
    return np.column_stack([np.ones(len(table)), *powers]), table[:, 0], certified


def certified_digits(x, certified):
    return -np.log10(np.abs(x / certified - 1).max() + 1e-16)


def prostate(data):
    """The standardised training predictors and the centred response."""
    table = np.loadtxt(data / "regression" / "prostate.txt", str, delimiter=",", skiprows=1)
    X, y, train = table[:, 1:9].astype(float), table[:, 9].astype(float), table[:, 10] == "T"
    return ((X - X.mean(axis=0)) / X.std(axis=0, ddof=1))[train], y[train] - y[train].mean()
