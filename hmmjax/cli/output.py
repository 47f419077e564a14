"""Results as text, JSON and tables."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hmmjax as hj
from hmmjax.cli import schemas
from hmmjax.errors import InputError
from hmmjax.formats.schema import Record

if TYPE_CHECKING:
    import pandas as pd

    from hmmjax.estimation.results import Fit


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: repr(match[0])[1:-1], text)


def show(text: object) -> None:
    print(printable(str(text)))


def show_reading(source: str, table: "pd.DataFrame", *reading: Any) -> None:
    """Say once on standard error what was read. The other arguments are those of `account`."""
    from hmmjax.data.account import account

    if not table.attrs.get("is_shown"):
        table.attrs["is_shown"] = True
        name = "standard input" if source == "-" else source
        print(printable(f"Read {name}: {account(table, *reading)}."), file=sys.stderr)


def show_json(value: Any) -> None:
    from hmmjax.data.writing import to_json

    print(to_json(value))


def check_output(out: Path | None, *inputs: str | Path | None, option: str = "--out") -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if out is None:
        return
    from hmmjax.data.writing import check_writable

    check_writable(out)
    for source in filter(None, inputs):
        with suppress(OSError, ValueError):  # One of the two does not exist.
            read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
            if os.path.samestat(read, out.expanduser().stat()):
                break
    else:
        return
    raise InputError(f"{option} {out} would replace an input file.")


def report(result: Any, record_of: Callable[[Any], Any], as_json: bool, out: Path | None) -> None:
    if out is not None:
        hj.save(result, out)
    show_json(record_of(result)) if as_json else show(result)


def show_table(table: "pd.DataFrame", as_json: bool, out: Path | None) -> None:
    from hmmjax.data.writing import to_csv, write_text

    if out is not None:
        write_text(out, to_csv(table))
    if as_json:
        show_json({name: table[name].to_numpy() for name in table})
    elif out is None:
        sys.stdout.write(printable(to_csv(table)))


def fit_record(fit: "Fit", interval: str | None = None, **options: Any) -> Record:
    from hmmjax.models.specification import specify

    intervals = None if interval is None else fit.confint(method=interval, **options)
    return schemas.FIT.dump(fit, model=specify(fit.model), intervals=intervals)
