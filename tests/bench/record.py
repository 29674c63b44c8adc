"""The current figures, in docs/performance.json. A row keeps its figures and conditions until it is run again."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import median
from typing import Self

from bench.result import Result
from harness import BUILD

DOCS = BUILD.parent / "docs"
FILE = DOCS / "performance.json"


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


@dataclass(frozen=True)
class Record:
    """A result's medians and spread. `lowest` and `highest` are ratios."""

    name: str
    title: str
    unit: str
    section: str
    ours: float
    peer: str
    theirs: float
    ratio: float
    lowest: float
    highest: float
    rounds: int
    lower_is_better: bool
    conditions: str

    @classmethod
    def of(cls, result: Result, conditions: str) -> Self:
        return cls(
            name=result.name,
            title=result.title,
            unit=result.unit,
            section=result.section,
            ours=_rounded(median(result.ours)),
            peer=result.peer,
            theirs=_rounded(median(result.theirs)),
            ratio=_rounded(result.ratio),
            lowest=_rounded(min(result.ratios)),
            highest=_rounded(max(result.ratios)),
            rounds=len(result.ours),
            lower_is_better=result.lower_is_better,
            conditions=" ".join(conditions.split()),
        )


def ratio_text(ratio: float) -> str:
    return f"{ratio:.{3 if ratio < 0.05 else 2 if ratio < 10 else 1}f}"


def update(new: Iterable[Record]) -> list[Record]:
    """Returns all the records, by name."""
    old = [Record(**fields) for fields in json.loads(FILE.read_text())] if FILE.exists() else []
    records = sorted({record.name: record for record in (*old, *new)}.values(), key=lambda record: record.name)
    lines = ",\n".join(json.dumps(asdict(record), ensure_ascii=False) for record in records)
    FILE.write_text(f"[\n{lines}\n]\n")
    return records
