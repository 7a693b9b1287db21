"""Puts tables in their places in docs/, and draws the README's chart from them."""

import re

import matplotlib as mpl
from matplotlib.figure import Figure

from bench.report import Report
from tests import harness

PAGE = harness.ROOT / "docs" / "performance.md"
CHART = harness.ROOT / "docs" / "speed.svg"
PANELS = ("large", "medium", "small")


def place_of(name: str) -> re.Pattern[str]:
    return re.compile(f"(?s)(?<=<!-- {name} -->\n)(?:(?!<!--).)*(?=<!-- end -->)")


def update(name: str, report: Report) -> None:
    place = place_of(name)
    pages = [page for page in PAGE.parent.glob("*.md") for _ in place.findall(page.read_text())]
    assert len(pages) == 1, f"{PAGE.parent} needs one <!-- {name} --> followed by <!-- end -->"
    pages[0].write_text(place.sub(lambda _: f"\n{report.markdown()}\n", pages[0].read_text()))
    text = PAGE.read_text()
    tables = [place_of(panel).findall(text)[0].strip().split("\n\n")[0] for panel in PANELS]
    if name in PANELS and all(tables):
        draw(tables)


def draw(tables: list[str]) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True)
    for axes, table in zip(panels, tables, strict=True):
        heading, _, *rows = (re.split(r"\s*\|\s*", line)[1:-1] for line in table.splitlines())
        for name, middle, spread, *_ in rows:
            value, low, high = (float(n.replace(",", "")) for n in (middle, *spread.split(" to ")))
            colour = "#1f6feb" if "h5writerd" in name else "#57606a" if "fio" in name else "#afb8c1"
            axes.barh(name, value, color=colour)
            axes.plot([low, high], [name, name], color="black", linewidth=0.8)
            axes.annotate(f" {middle}", (high, name), va="center", fontsize=8)
        axes.set_title(f"{heading[0]}, {heading[1].removeprefix('Median, ')}", fontsize=10)
        axes.set_xlim(0, axes.get_xlim()[1] * 1.2)
        axes.set_xticks([])
        axes.tick_params(left=False, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Every chunk durable. Bars are medians, and lines the range.", fontsize=8)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "h5writerd"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
