"""The data's statistics on the scale that a family works on."""

from hmmjax.data.summary import Summary
from hmmjax.runtime.arrays import AnyArray


class Rescaled(Summary):
    """The summary of `values`, which stand for those of `data`. NaN leaves one out."""

    def __init__(self, data: Summary, values: AnyArray, *, is_sorted: bool = False) -> None:
        super().__init__(values, data._states, is_sorted=is_sorted)
