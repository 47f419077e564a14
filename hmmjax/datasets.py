"""Three published series of counts, each returned as a one-dimensional integer array."""

from importlib.resources import files

import numpy as np


def _counts(name: str) -> np.ndarray:
    with (files("hmmjax") / "data" / "bundled" / f"{name}.csv").open() as file:
        return np.loadtxt(file, dtype=np.int64, delimiter=",", skiprows=1, usecols=1)


def seizures() -> np.ndarray:
    """Epileptic seizures of one patient on each of 204 days.

    Le, Leroux and Puterman (1992), Biometrics 48, as corrected in MacDonald and Zucchini (1997), Hidden Markov and
    Other Models for Discrete-valued Time Series.
    """
    return _counts("seizures")


def lamb() -> np.ndarray:
    """Movements of a foetal lamb in 240 consecutive intervals of five seconds.

    Leroux and Puterman (1992), Biometrics 48, 545-558.
    """
    return _counts("lamb")


def earthquakes() -> np.ndarray:
    """Earthquakes of magnitude 7 or more in the world, each year from 1900 to 2006.

    Zucchini, MacDonald and Langrock (2016), Hidden Markov Models for Time Series, second edition.
    """
    return _counts("earthquakes")
