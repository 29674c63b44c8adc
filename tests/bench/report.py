"""Writes the tables and charts of docs/performance.md."""

from bench import chart
from bench.record import DOCS, Record, ratio_text

PAGE = DOCS / "performance.md"
BEGIN, END = "<!-- `make bench` writes from here -->\n", "<!-- to here -->\n"
HEADER = "| Row | Work | Pavo | Beside | Ratio (lowest to highest) | Conditions |\n|---|---|--:|---|--:|:-:|\n"
SECTIONS = {
    "commands-native": "Fourteen commands, natively",
    "commands-qemu": "Fourteen commands, in the same QEMU",
    "peers": "Beside its peers, in the same QEMU",
    "itself": "Beside itself",
    "costs": "What TLS and `replica-acks` cost",
    "growth": "Growth",
    "native": "The store, natively",
}


def _amount(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def _line(record: Record, note: int) -> str:
    spread = f"{ratio_text(record.lowest)} to {ratio_text(record.highest)}" if record.rounds > 1 else "one round"
    cells = (
        f"`{record.name}`",
        record.title,
        _amount(record.ours) + record.unit,
        f"{record.peer}: {_amount(record.theirs)}{record.unit}",
        f"**{ratio_text(record.ratio)}** ({spread})",
        str(note),
    )
    return f"| {' | '.join(cells)} |\n"


def table(records: list[Record]) -> str:
    """With a numbered list of the rows' conditions below it."""
    notes = list(dict.fromkeys(record.conditions for record in records))
    lines = "".join(_line(record, notes.index(record.conditions) + 1) for record in records)
    return f"{HEADER}{lines}\n" + "".join(f"{number}. {note}\n" for number, note in enumerate(notes, 1))


def publish(records: list[Record]) -> None:
    body = ""
    for section, heading in SECTIONS.items():
        if members := [record for record in records if record.section == section]:
            picture = f"performance-{section}.svg"
            (DOCS / picture).write_text(chart.draw(heading, members))
            body += f"\n## {heading}\n\n![Each row's ratio]({picture})\n\n{table(members)}"
    before, rest = PAGE.read_text().split(BEGIN)
    PAGE.write_text(f"{before}{BEGIN}{body}\n{END}{rest.split(END)[1]}")
