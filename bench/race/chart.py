"""One panel of bars for each row, as SVG."""

from html import escape

from bench.race.report import Turns, medians, number
from bench.race.rows import ROWS, US

CAPTIONS = {
    "cpu": "µs of CPU; less is better",
    "cpu_ms": "ms of CPU; less is better",
    "memory": "KiB; less is better",
    "rate": "a second; more is better",
    "p50": "ms of waiting; less is better",
}
WIDTH, HEIGHT, NAMES, BAR, LINE = 420, 130, 140, 190, 19


def chart(results: dict[str, Turns]) -> str:
    panels = [
        f'<g transform="translate({16 + at % 2 * WIDTH} {24 + at // 2 * HEIGHT})">\n{panel(*it)}</g>\n'
        for at, it in enumerate(results.items())
    ]
    size = f'width="{WIDTH * min(len(panels), 2)}" height="{(len(panels) + 1) // 2 * HEIGHT + 8}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        "<title>Portcullis and its peers, row by row</title>\n"
        f'<rect {size} fill="#fff"/>\n{"".join(panels)}</svg>\n'
    )


def panel(name: str, turns: Turns) -> str:
    row = ROWS[name]
    values = {runner: medians(each)[row.figure] for runner, each in turns.items()}
    text = f'<text font-weight="bold">{escape(row.title)}</text>\n'
    text += f'<text y="15" fill="#555">{CAPTIONS[row.figure]}</text>\n'
    for at, (runner, value) in enumerate(values.items()):
        top, length = 24 + at * LINE, max(1, BAR * value / max(values.values()))
        colour = "#1a66c2" if runner.startswith(US) else "#a5adb6"
        text += (
            f'<text y="{top + 11}">{escape(runner)}</text>'
            f'<rect x="{NAMES}" y="{top}" width="{length:.0f}" height="14" fill="{colour}"/>'
            f'<text x="{NAMES + length + 5:.0f}" y="{top + 11}">{number(value)}</text>\n'
        )
    return text
