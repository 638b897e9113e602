"""The results as tables, and the verdict on each target."""

from dataclasses import dataclass
from statistics import median

from bench.race.rows import ROWS, US, Target
from bench.race.runner import Figures

Turns = dict[str, list[Figures]]
"""One row's results: each runner's figures, round by round."""

LABELS = {
    "cpu": "CPU, µs",
    "cpu_ms": "CPU, ms",
    "memory": "KiB",
    "rate": "a second",
    "p50": "p50, ms",
    "p99": "p99, ms",
    "start": "start, s",
}


@dataclass(frozen=True)
class Verdict:
    row: str
    target: str
    measured: float | None
    verdict: str


def medians(turns: list[Figures]) -> Figures:
    return {figure: median(turn[figure] for turn in turns) for figure in turns[0]}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def judge(row: str, target: Target, turns: Turns) -> Verdict:
    words = f"{LABELS[target.figure]}: {target.side} {target.bound}"
    value = medians(turns[US])[target.figure]
    if target.against:
        words += f" {'×' if target.by == 'ratio' else 'over'} {target.against}"
        if target.against not in turns:
            return Verdict(row, words, None, "not run")
        theirs = medians(turns[target.against])[target.figure]
        value = value / theirs if target.by == "ratio" else value - theirs
    met = value <= target.bound if target.side == "at most" else value >= target.bound
    return Verdict(row, words, value, "met" if met else "missed")


def row_table(row: str, turns: Turns, markdown: bool) -> str:
    main = ROWS[row].figure
    figures = [it for it in LABELS if it in turns[US][0]]
    lines = [[f"{ROWS[row].title} (`{row}`)", *(LABELS[it] for it in figures)]]
    for name, each in turns.items():
        cells = {figure: number(value) for figure, value in medians(each).items()}
        if len(each) > 1:
            values = [turn[main] for turn in each]
            cells[main] += f" ({number(min(values))} to {number(max(values))})"
        lines.append([name, *(cells[it] for it in figures)])
    return table(lines, markdown)


def verdict_table(verdicts: list[Verdict], markdown: bool) -> str:
    lines = [["row", "target", "measured", "verdict"]]
    for it in verdicts:
        measured = "" if it.measured is None else number(it.measured)
        lines.append([it.row, it.target, measured, it.verdict])
    return table(lines, markdown)


def table(lines: list[list[str]], markdown: bool) -> str:
    if markdown:
        head, *body = (f"| {' | '.join(line)} |\n" for line in lines)
        return "".join([head, "|---" * len(lines[0]) + "|\n", *body])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "".join("   ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
