"""A fit in words, and as a table."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.intervals import check_level, wald
from hmmjax.estimation.options import get_base_start_count
from hmmjax.estimation.spectral import rank_doubt
from hmmjax.models.discrete.dwell import SemiMarkovChain
from hmmjax.models.expressions import expression
from hmmjax.models.forms import entries
from hmmjax.models.model import Model
from hmmjax.models.quantities import value_range

if TYPE_CHECKING:
    import pandas as pd

    from hmmjax.estimation.results import Fit, Fits

LARGEST_SUMMARY = 400
"""Beyond this many free parameters, printing a fit does not compute standard errors."""

_UNFINISHED = {
    "iteration_limit": "The search reached max_iterations before a maximum. Raise it.",
    "stalled": "The search stalled before a maximum. Try more starts, or fewer states.",
    "invalid_data": "The data hold a value that the family cannot produce.",
    "too_little_data": "The data cannot support this model.",
    "zero_likelihood": "The data are impossible under the model's fixed zeros.",
    "infeasible": "No parameters were found that meet the constraints.",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def title(model: Model) -> str:
    return f"{model.emission.title} {type(model).__name__} with {counted(model.states, 'state')}"


def _listed(names: list[Any]) -> str:
    return ", ".join(map(str, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def failure(fit: "Fit") -> str:
    has_logits = fit.model.structure.layout.indices.keys() & {"transition_coef", "initial_coef"}
    may_diverge = bool(has_logits) and fit.status in ("iteration_limit", "stalled")
    hint = " If a coefficient is huge, its covariate separates the states and there is no maximum. Leave it out."
    return _UNFINISHED[fit.status] + hint * may_diverge


def _differs_only_in_spread(fit: "Fit") -> bool:
    """Whether two neighbouring states owe their order to noise in their means, as volatility regimes do."""
    model, params = fit.model, fit.params
    if model.order_by or model.emission.order_by[:2] != ("mean", "sd") or not model.rules.order or not _has_errors(fit):
        return False
    stderr = fit.stderr
    gap, noise = (
        np.abs(np.diff([params["mean"], params["sd"]])),
        np.array([np.hypot(stderr[name][1:], stderr[name][:-1]) for name in ("mean", "sd")]),
    )
    return bool(((gap[0] > 0) & (gap[0] < 2 * noise[0]) & (gap[1] > 4 * noise[1])).any())


def notes(fit: "Fit") -> list[str]:
    if not fit.converged:
        return [f"Not converged. {failure(fit)}"]
    found = []
    if fit.penalised:
        found.append(
            "Under plain maximum likelihood a state's spread collapses onto a few observations, so the estimates "
            "keep a variance penalty. The log-likelihood shown is unpenalised."
        )
    if fit.excess is not None and np.isnan(fit.excess).any():
        found.append("There are no standard errors, because the effect of the dependence could not be estimated.")
    if (doubt := rank_doubt(fit.model, fit.data)) is not None:
        found.append(doubt)
    if isinstance(chain := fit.model.structure.chain, SemiMarkovChain) and chain.outlasts(fit.params):
        found.append(f"Over 2% of a state's stays outlast {chain.longest} steps. Raise longest_stay.")
    if fit.n_obs < fit.degrees_of_freedom:
        found.append("There are more parameters than observations.")
    for state, visits in enumerate(fit.occupancy):
        if visits < 1.5:
            found.append(f"State {state} {'is empty' if visits < 0.5 else 'holds a single observation'}.")
    if fit.boundary:
        held = "" if fit.model.emission.has_accidental_zeros else " Other standard errors hold these in place."
        found.append(f"On the boundary: {_listed(fit.boundary)}.{held} confint() gives one-sided intervals.")
    if len(fit.parameter_names) <= LARGEST_SUMMARY and fit.unidentified:
        found.append(
            f"Not identified: {_listed(fit.unidentified)}. The search finished, but the likelihood is flat in these. "
            "Use fewer states, or constraints."
            + " If terms are nearly collinear, centre them or use poly()."
            * bool(fit.model.emission.formulas)
        )
    if _differs_only_in_spread(fit):
        found.append("States are ordered by means that hardly differ. For labels that last, set order_by to sd.")
    min_count = (
        get_base_start_count(fit.model, fit.data.values.shape[1]) if fit.effort.starts is None else fit.effort.starts
    )
    if fit.starts_tried >= min_count > 1 and fit.starts_at_best == 1:
        found.append("Only one start reached this maximum, so there may be a higher one. Try more starts.")
    return found


def model_and_data(model: Model, data: SequenceBatch) -> list[str]:
    steps, observed = int(data.lengths[0]), int(data.observed[0])
    scored = int(model.structure.observed(data)[0])
    missing = f" and {steps - observed:,} missing" if steps > observed else ""
    given = f"; {observed - scored:,} more only start the recursion" if observed > scored else ""
    sequences = counted(int(data.sequences[0]), "sequence")
    lines = [title(model), f"Data: {counted(scored, 'observation')}{missing}, in {sequences}{given}"]
    if model.emission.description:
        lines.append(model.emission.description)
    lines += model.description
    if model.common:
        lines.append(f"Common to the states: {', '.join(model.common)}")
    if model.constraints:
        lines.append(f"Constraints: {'; '.join(model.constraints)}")
    return lines


def _heading(fit: "Fit") -> list[str]:
    lines = model_and_data(fit.model, fit.data)
    if (context := fit.arrangement.context) is not None and context.is_dated:
        lines.append("Unit of time: the day")
    if fit.arrangement.time_step not in ("", "1"):
        lines.insert(2, f"Time step: {fit.arrangement.time_step}")
    if fit.is_marginal:
        lines.append("Marginal fit: the log-likelihood assumes independence, and the standard errors do not")
    elif fit.excess is not None:
        lines.append("Standard errors: robust to clustering by sequence")
    if np.isfinite(fit.log_likelihood):
        criteria = f", AIC {fit.aic:.3f}, BIC {fit.bic:.3f}" if not fit.is_marginal else ""
        lines.append(
            f"Log-likelihood {fit.log_likelihood:.6f}, {counted(fit.degrees_of_freedom, 'parameter')}{criteria}"
        )
    if fit.converged:
        lines.append(f"Converged; {counted(fit.starts_at_best, 'start')} of {fit.starts_tried} reached this maximum")
    return lines


class _Row(NamedTuple):
    parameter: str
    estimate: float
    stderr: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    flag: str = ""

    def as_hazard_ratio(self) -> "_Row":
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([self.estimate, self.lower, self.upper])
        name = self.parameter.replace("intensity_coef", "hazard_ratio")
        return _Row(name, ratio, ratio * self.stderr, lower, upper, self.flag)


def _has_errors(fit: "Fit") -> bool:
    return fit.converged and len(fit.parameter_names) <= LARGEST_SUMMARY


def _rows(fit: "Fit", method: str, level: float, options: dict[str, Any]) -> list[_Row]:
    check_level(level)
    structure, theta, uncertainty = fit.model.structure, fit.maxima.theta[0], fit.uncertainty
    layout = structure.layout
    if not _has_errors(fit):
        return list(map(_Row, layout.names, theta, strict=False)) if np.isfinite(fit.log_likelihood) else []
    derived = {
        f"{name}[{state}]": form
        for name in structure.emission.derived
        for state, form in enumerate(expression(name, structure))
    }
    forms = list(derived.values())
    slopes, bounds, is_fixed = uncertainty.entry_slopes, np.array(layout.bounds), fit.model.rules.elimination.fixed
    if forms:
        values, more = uncertainty.slopes(forms)
        theta, slopes = np.r_[theta, values[0]], np.concatenate([slopes, more], axis=1)
        bounds = np.c_[bounds, np.transpose([value_range(form, structure) for form in forms])]
        is_fixed = np.r_[is_fixed, [not fit.model.rules.elimination.substitute(form).terms for form in forms]]
    stderr, is_held, is_flat = (part[0] for part in (uncertainty.stderr(slopes), *uncertainty.classify(slopes)))
    if method == "wald":
        ends = wald(theta, stderr, bounds[0], bounds[1], level)
    else:  # One call, so that all the rows share one bootstrap.
        found = fit.estimate_forms([*entries(np.arange(layout.size)), *forms], method, level, **options)
        ends = np.c_[found.lower[0], found.upper[0]]
    flags = np.select([is_fixed, is_held, is_flat], ["fixed", "boundary", "unidentified"], "")
    spreads = np.where(flags == "fixed", np.nan, [stderr, *ends.T])
    rows = list(map(_Row, [*layout.names, *derived], theta, *spreads, flags.tolist(), strict=False))
    if fit.model.structure.chain.varies_by_row:  # Many entries are moves that cannot happen, or references.
        rows = [row for row in rows if row.estimate or row.flag != "fixed"]
        rows += [row.as_hazard_ratio() for row in rows if row.parameter.startswith("intensity_coef")]
    return rows


def table(fit: "Fit", method: str = "wald", level: float = 0.95, **options: Any) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    return pd.DataFrame(_rows(fit, method, level, options), columns=_Row._fields).set_index("parameter")


def batch_table(fits: "Fits") -> "pd.DataFrame":
    import pandas as pd

    free = zip(fits.parameter_names, fits.maxima.theta[:, fits.model.rules.elimination.free].T, strict=True)
    columns = {"status": fits.status, "log_likelihood": fits.log_likelihood} | dict(free)
    return pd.DataFrame(columns).rename_axis("dataset")


def _interval_name(method: str, level: float) -> str:
    return f"{100 * level:g}% {'Wald' if method == 'wald' else method} interval"


def _lines(fit: "Fit", method: str, level: float, options: dict[str, Any]) -> list[str]:
    rows = _rows(fit, method, level, options)
    width = max((len(row.parameter) for row in rows), default=0)

    def line(row: _Row) -> str:
        ends = ".6g" if abs(row.estimate) > 1000 * row.stderr > 0 else ".4g"  # or the two would read the same
        styled = zip(row[2:5], (".4g", ends, ends), strict=True)
        cells = (f"{'' if np.isnan(value) else format(value, style):>10}" for value, style in styled)
        return f"{row.parameter:<{width}} {row.estimate:>12.6g} {' '.join(cells)}  {row.flag}".rstrip()

    if _has_errors(fit):
        return [f"{'':<{width}} {'estimate':>12} {'std.err':>10}   {_interval_name(method, level)}", *map(line, rows)]
    if len(rows) > LARGEST_SUMMARY:
        return ["There are too many parameters to list; see params and stderr."]
    return list(map(line, rows))


def _in_order(fit: "Fit", *estimates: Any) -> list[Any]:
    """A failure comes first."""
    return [_heading(fit), *estimates, notes(fit)] if fit.converged else [notes(fit), _heading(fit), *estimates]


def summary(fit: "Fit", method: str, level: float, **options: Any) -> str:
    return "\n\n".join("\n".join(part) for part in _in_order(fit, _lines(fit, method, level, options)) if part)


def html(fit: "Fit", method: str = "wald", level: float = 0.95, **options: Any) -> str:
    caption = f"The lower and upper ends are those of a {_interval_name(method, level)}." * _has_errors(fit)
    return as_html(*_in_order(fit, table(fit, method, level, **options), caption))
