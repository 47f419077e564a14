"""True densities for calculations and studies: SciPy's laws, and mixtures of them, written as text."""

import ast
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from hmmjax.errors import InputError, check_length, shortened, unknown

MAX_LENGTH = 10_000


class Law(NamedTuple):
    """A mixture of frozen SciPy laws."""

    shares: np.ndarray
    parts: list[Any]

    def cdf(self, x: Any) -> Any:
        return sum(share * part.cdf(x) for share, part in zip(self.shares, self.parts, strict=True))

    def quantile_draws(self, uniform: np.ndarray) -> np.ndarray:
        """Draws from uniform ones, whose place within a part's share is again uniform."""
        draws, low = np.empty_like(uniform), 0.0
        for share, part in zip(self.shares, self.parts, strict=True):
            own = uniform >= low
            draws[own], low = part.ppf(np.clip((uniform[own] - low) / share, 1e-16, 1 - 1e-16)), low + share
        return draws

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        means, variances = np.array([part.stats() for part in self.parts]).T
        mean = self.shares @ means
        return mean, np.sqrt(self.shares @ (variances + (means - mean) ** 2))


def _terms(node: ast.expr) -> list[tuple[float, Any]]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _terms(left) + _terms(right)
        case ast.BinOp(ast.Constant(int(share) | float(share)), ast.Mult(), call):
            return [(share * inner, part) for inner, part in _terms(call)]
        case ast.Call(ast.Name(name), arguments, keywords):
            known = [each for each in dir(stats) if isinstance(getattr(stats, each), stats.rv_continuous)]
            if name not in known:
                raise unknown("law", name, known)
            named = {str(each.arg): float(ast.literal_eval(each.value)) for each in keywords}
            return [(1.0, getattr(stats, name)(*(float(ast.literal_eval(each)) for each in arguments), **named))]
    raise ValueError


def read_law(law: Any) -> Law:
    """From a frozen SciPy law, or a text such as `"beta(1, 2)"` or, in proportion, `"norm(0, 1) + 2 * expon()"`."""
    check_length("law", law if isinstance(law, str) else "", MAX_LENGTH)
    try:
        shares, parts = zip(
            *_terms(ast.parse(law.strip(), mode="eval").body) if isinstance(law, str) else [(1.0, law)],
            strict=True,
        )
        if min(shares) > 0 and sum(shares) < np.inf and np.isfinite([part.ppf(0.5) for part in parts]).all():
            return Law(np.array(shares) / sum(shares), list(parts))
    except InputError:
        raise
    except ArithmeticError, AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError:
        pass
    raise InputError(
        f"{shortened(law)} is not a SciPy law with valid arguments, such as 'beta(1, 2)', or a weighted sum of such."
    )
