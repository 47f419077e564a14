"""A whole config made ready to run: its identity, its chunks of work, and its table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from hmmjax.errors import InputError, whole_number
from hmmjax.runtime.devices import select_device
from hmmjax.studies import chunks
from hmmjax.studies.chunks import Span
from hmmjax.studies.config import Scenario, identity_of, null_scenarios, read_config, scenarios
from hmmjax.studies.folders import Folder, Stored, with_replications
from hmmjax.studies.functions import Function, fingerprint
from hmmjax.studies.measures import Row, adjusted_power
from hmmjax.studies.plans import Functions, Plan, make_plan, results_of
from hmmjax.studies.store import Study

Config = str | Path | Mapping[str, Any]


def chunk_of(scenario: Scenario, plan: Plan, span: Span, functions: Functions) -> bytes:
    return chunks.encode(span, results_of(plan, span.start, span.stop, functions), scenario.resolved)


def split(span: Span, parts: int) -> list[Span]:
    """Evenly, since a small remainder would run in a narrow tile, which has a program of its own."""
    return [
        Span(span.scenario, *ends) for ends in pairwise(span.start + span.size * k // parts for k in range(parts + 1))
    ]


class Job:
    def __init__(self, config: Config, functions: Functions | None = None) -> None:
        self.config, self._offered = read_config(config), functions or {}
        self.scenarios = scenarios(self.config)
        self._nulls = null_scenarios(self.scenarios)
        self.plans = [make_plan(scenario) for scenario in self.scenarios]
        self.spans = [Span(number, 0, each.settings.replications) for number, each in enumerate(self.scenarios)]

    @cached_property
    def functions(self) -> Functions:
        """Those that the config names."""
        names = sorted({each.function for plan in self.plans for each in plan.procedures if isinstance(each, Function)})
        for name in (name for name in names if not callable(self._offered.get(name))):
            raise InputError(
                f"The config names the function {name!r}, which was not given. Pass it in functions=, or name the "
                "Python file that defines it with --functions."
            )
        return {name: self._offered[name] for name in names}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return {name: fingerprint(function) for name, function in self.functions.items()}

    def folder(self, path: str | Path) -> Folder:
        return Folder(Path(path).expanduser().absolute(), identity_of(self.scenarios, self.fingerprints))

    def shard(self, index: int, count: int) -> list[Span]:
        """A stretch of each scenario. Shard `count` is shard 0, so that job arrays may count from 0 or from 1."""
        count = whole_number("The number of shards", count, 1, 10**6)
        index = whole_number("The shard's number", index, 0, count) % count
        return [Span(s.scenario, s.stop * index // count, s.stop * (index + 1) // count) for s in self.spans]

    def in_chunks(self, spans: Sequence[Span], workers: int, chunk: int | None) -> list[Span]:
        """Split `spans` into chunks of at most `chunk` replications; by default, so that every worker has one."""
        share = -(-sum(span.size for span in spans) // workers)
        max_size = None if chunk is None else whole_number("chunk", chunk, 1)
        sizes = (max_size or min(share, self.plans[span.scenario].usual_chunk) for span in spans)
        return [part for span, size in zip(spans, sizes, strict=True) for part in split(span, -(-span.size // size))]

    def select_device(self) -> AbstractContextManager[None]:
        """Select the accelerators if some scenario is large enough to gain from them."""
        sizes = zip(self.spans, self.plans, strict=True)
        return select_device(max(span.size * plan.steps * plan.truth.model.structure.hidden for span, plan in sizes))

    def compute(self, span: Span) -> bytes:
        return chunk_of(self.scenarios[span.scenario], self.plans[span.scenario], span, self.functions)

    def _rows(self, folder: Folder, number: int) -> Iterable[Row]:
        def stored(scenario: int, position: int) -> Stored:
            return Stored(folder, scenario, self.plans[scenario].procedures[position].label, self.spans[scenario].stop)

        plan = self.plans[number]
        for position, (procedure, model) in enumerate(zip(plan.procedures, plan.models, strict=True)):
            head = {"scenario": number, **self.scenarios[number].point, "procedure": procedure.label}
            own, null = stored(number, position), self._nulls.get((number, position))
            rows = procedure.summarise(model, plan.truth.as_ordered_by(model), own)
            tests = [row for row in rows if "rejection_rate" in row]
            if null is not None and tests:
                adjusted = adjusted_power(own, stored(null, position), [row["level"] for row in tests])
                for row in tests:
                    row |= adjusted[row["level"]]
            yield from (head | row | {"replications": own.count} for row in rows)

    def study(self, folder: Folder) -> Study:
        summary = pd.DataFrame([row for number in range(len(self.plans)) for row in self._rows(folder, number)])
        last = ["replications", "failed"]
        return with_replications(Study(self.config, summary[[*summary.columns.drop(last), *last]]), folder)
