"""Angles between blocks of parameters in the Fisher metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmmjax.errors import InputError, unknown
from hmmjax.estimation.results import Fit

Block = str | Sequence[str] | Sequence[int]


def _places(block: Block, names: Sequence[str], size: int) -> list[int]:
    places = []
    for member in [block] if isinstance(block, str) else block:
        if isinstance(member, str):
            wanted = member.replace(" ", "")
            found = [place for place, name in enumerate(names) if wanted in (name, name.partition("[")[0])]
        else:
            found = [int(member)] if member in range(size) else []
        if not found:
            raise unknown("free parameter", member, names or range(size))
        places += found
    return list(dict.fromkeys(places))


def fisher_angles(information: Any, first: Block, second: Block) -> np.ndarray:
    """The principal angles between two blocks of coordinates, in degrees, smallest first. Orthogonal blocks give 90.

    If the blocks hold all the coordinates, the cosines are the canonical correlations of their estimators.

    Args:
        information: A Fisher matrix, or a `Fit`, whose observed information is used.
        first, second: Positions in the matrix. For a fit also names, such as `"mean"` or `["intensity[0,1]"]`.
    """
    names = information.parameter_names if isinstance(information, Fit) else []
    matrix = np.asarray(information.information if names else information, float)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape or not np.isfinite(matrix).all():
        raise InputError("The information must be a square matrix of finite numbers, or a fit that has one.")
    rows, columns = (_places(block, names, len(matrix)) for block in (first, second))
    if not rows or not columns or set(rows) & set(columns):
        raise InputError("The two blocks must each hold a parameter, and share none.")
    try:
        left, right = (np.linalg.cholesky(matrix[np.ix_(block, block)]) for block in (rows, columns))
    except np.linalg.LinAlgError:
        raise InputError("The information of a block is singular, so the block has no angles.") from None
    cosines = np.linalg.svdvals(np.linalg.solve(left, np.linalg.solve(right, matrix[np.ix_(columns, rows)]).T))
    if cosines[0] > 1 + 1e-8:
        raise InputError("The information is not positive definite, so it measures no angles.")
    return np.degrees(np.arccos(np.minimum(cosines, 1.0)))
