"""What a row of the benchmarks found, as Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Rate:
    """The results of one contender, a sample for each round."""

    samples: Sequence[float]

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> str:
        return f"{number(min(self.samples))} to {number(max(self.samples))}"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[str(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


class Report:
    def __init__(self) -> None:
        self.missed = False
        self._tables: list[str] = []
        self._targets: list[list[str]] = []

    def add_table(self, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._tables.append(table(heading, rows))

    def add_text(self, text: str) -> None:
        self._tables.append(f"{text}\n")

    def add_rates(self, title: str, unit: str, rates: Mapping[str, Rate]) -> None:
        rows = [(name, number(rate.median), rate.spread) for name, rate in rates.items()]
        self.add_table([title, f"Median, {unit}", "Range"], rows)

    def at_least(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at least {number(target)}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._judge(what, value, f"at most {number(target)}", value <= target)

    def ratio(
        self, rates: Mapping[str, Rate], ours: str, other: str, target: float, prefix: str = ""
    ) -> None:
        ratio = rates[ours].median / rates[other].median
        self.at_least(f"{prefix}{ours} ÷ {other}", ratio, target)

    def _judge(self, what: str, value: float, target: str, met: bool) -> None:
        self._targets.append([what, number(value), target, "yes" if met else "**no**"])
        self.missed |= not met

    def markdown(self) -> str:
        targets = table(["Figure", "Measured", "Target", "Met"], self._targets)
        return "\n".join([*self._tables, targets])
