"""A finished study, and its tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from hmmjax.data.markup import as_html
from hmmjax.data.writing import to_csv, to_json, write_text
from hmmjax.formats.schema import Record
from hmmjax.studies import exports
from hmmjax.studies.measures import Columns
from hmmjax.studies.schemas import STUDY, STUDY_FORMAT
from hmmjax.version import __version__

RESULT_FILE = "study.json"

_ESTIMATES = ("bias", "rmse", "coverage", "rejection_rate", "adjusted_power", "share")


def _with_error(value: float, error: float, has_units: bool) -> str:
    """Four decimals would show a quantity on a small scale, such as a variance of returns, as zero."""
    is_small = has_units and 0 < abs(value) < 0.01 and not error >= 5e-5
    return f"{value:.3g} ({error:.2g})" if is_small else f"{value:.4f} ({error:.4f})"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A finished Monte Carlo study. Print it for its table."""

    config: dict[str, Any]
    summary: pd.DataFrame
    """A row for each scenario, procedure, and quantity or level."""
    replications: Mapping[tuple[int, str], Columns] = field(default_factory=dict)
    """Each replication's results, by scenario number and procedure. They are read from the chunks on each use."""

    def _for_reading(self) -> pd.DataFrame:
        table = self.summary.drop(columns=["scenario"], errors="ignore")
        for name in filter(table.__contains__, _ESTIMATES):
            pairs = zip(table[name], table.pop(f"{name}_mcse"), strict=True)
            table[name] = [None if pd.isna(pair[0]) else _with_error(*pair, name in ("bias", "rmse")) for pair in pairs]
        return table

    def to_csv(self) -> str:
        """The summary in full."""
        return to_csv(self.summary)

    def to_markdown(self) -> str:
        """The summary, with Monte Carlo errors in brackets."""
        return exports.to_markdown(self._for_reading())

    def to_latex(self) -> str:
        """The summary, with Monte Carlo errors in brackets."""
        return exports.to_latex(self._for_reading())

    def _tables(self) -> tuple[str, list[pd.DataFrame]]:
        """A heading, and a table each for estimators, choices and tests. Means show if a true value is unknown."""
        table = self._for_reading().drop(columns="replications")
        if "mean" in table and table["true"].count() == table["quantity"].count():
            table = table.drop(columns="mean")
        kinds = [table[name].isna() for name in ("quantity", "rule", "procedure") if name in table]
        parts = [part.dropna(axis=1, how="all") for _, part in table.groupby(kinds)]
        counts = ", ".join(f"{count:,}" for count in self.summary["replications"].unique())
        heading = f"{self.config.get('title') or 'Study'}: {counts} replications; Monte Carlo errors in brackets"
        if "rejection_rate" in table and table.filter(["quantity", "rule", "rejection_rate"]).isna().all(axis=1).any():
            heading += ". A test has no rate if too few of its replications succeeded for the level"
        return heading, parts

    def _repr_html_(self) -> str:
        heading, parts = self._tables()
        return as_html(heading, *parts)

    def __repr__(self) -> str:
        heading, parts = self._tables()
        return "\n\n".join([heading, *(part.to_string(index=False, float_format="{:g}".format) for part in parts)])


TABLES = {"summary.csv": Study.to_csv, "summary.md": Study.to_markdown, "summary.tex": Study.to_latex}


def encode_study(study: Study) -> Record:
    return STUDY_FORMAT.dump(study, written_by=__version__, summary=study.summary.to_dict("records"))


def decode_study(stored: object) -> Study:
    record = STUDY_FORMAT.upgrade(stored)
    summary = pd.DataFrame(record["summary"])
    summary = summary.astype({name: float for name in summary if summary[name].isna().all()})
    return Study(summary=summary, **STUDY.load(record))


def write_study(study: Study, output_directory: Path) -> None:
    write_text(output_directory / RESULT_FILE, to_json(encode_study(study)))
    for name, render in TABLES.items():
        write_text(output_directory / name, render(study))
