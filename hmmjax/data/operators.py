"""The arithmetic that constraints, formulas and priors all allow. Each adds operators of its own."""

import ast
import operator
from collections.abc import Callable

ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
