"""What a row of the benchmark yields. The table and the charts are made from these."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Result:
    """`ours` and `theirs` have one sample for each round. `unit` follows a figure directly, as in "/s" or " ms".

    A ratio is ours over theirs.
    """

    name: str
    title: str
    unit: str
    section: str
    ours: list[float]
    peer: str
    theirs: list[float]
    lower_is_better: bool = False

    @property
    def ratios(self) -> list[float]:
        """Each round gives a ratio of its own, so a machine that slows down for a while moves both sides of it."""
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def ratio(self) -> float:
        return median(self.ratios)
