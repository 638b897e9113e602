"""A value as a rich result, by the methods that libraries offer to notebooks."""

import base64
import contextlib
import io
import json
import math
import sys
from collections.abc import Callable
from typing import Any

MAX_TEXT = 1 << 20
#: The host takes no more of `json` or `table`.
MAX_JSON = 1 << 20
MAX_ROWS = 1000
MAX_CELLS = 200_000
MAX_CELL_DEPTH = 4
MEDIA_TYPES = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "json": "application/json",
}


def of(value: Any) -> dict[str, Any]:
    """Pictures are in base64, and `json` and `table` are JSON's text."""
    formats = {"text": repr(value)}
    if is_instance(value, "matplotlib.figure", "Figure"):
        return formats | {"png": draw(value)}
    if isinstance(value, type):
        return formats
    bundle = offered(value, "_repr_mimebundle_")
    for name, media_type in MEDIA_TYPES.items():
        content = bundle.get(media_type) if isinstance(bundle, dict) else None
        content = content or offered(value, f"_repr_{name}_")
        if name == "json":
            content = as_json(value if type(value) in (dict, list) else content)
        elif name in ("png", "jpeg") and isinstance(content, bytes):
            content = base64.b64encode(content).decode()
        if isinstance(content, str):
            formats[name] = content
    with contextlib.suppress(Exception):
        if table := as_table(value):
            formats["table"] = table
    return formats


def show_figures(display: Callable[[object], None]) -> None:
    """Shows and closes every figure that pyplot has open."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot:
        return
    try:
        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            if figure.axes or figure.images or figure.texts:
                display(figure)
    finally:
        pyplot.close("all")


def draw(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", bbox_inches="tight")
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    return base64.b64encode(picture.getvalue()).decode()


def offered(value: object, method: str) -> object:
    """A library's failure costs that one format. It may add metadata, which is dropped."""
    with contextlib.suppress(Exception):
        content = getattr(type(value), method)(value)
        return content[0] if isinstance(content, tuple) else content
    return None


def as_json(value: object) -> str | None:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        text = json.dumps(value, allow_nan=False)
        return text if value is not None and len(text) <= MAX_JSON else None
    return None


def as_table(value: Any) -> str | None:
    """As many of the first rows as fit."""
    if is_instance(value, "pandas", "Series"):
        value = value.to_frame()
    if not is_instance(value, "pandas", "DataFrame"):
        return None
    head = value.head(min(MAX_ROWS, MAX_CELLS // max(len(value.columns), 1)))
    if head.index.names != [None] or list(head.index) != list(range(len(head))):
        head = head.reset_index(allow_duplicates=True)
    rows = [list(map(as_cell, row)) for row in head.itertuples(index=False, name=None)]
    columns = [str(name) for name in head.columns]
    while not (table := as_json({"columns": columns, "rows": rows, "total_rows": len(value)})):
        if not rows:
            return None
        del rows[len(rows) // 2 :]
    return table


def as_cell(value: Any, depth: int = MAX_CELL_DEPTH) -> object:
    """What JSON cannot hold becomes text, and a missing value None."""
    if is_instance(value, "numpy", "number") or is_instance(value, "numpy", "bool_"):
        value = value.item()
    if is_instance(value, "numpy", "ndarray"):
        value = value.tolist()
    if depth and isinstance(value, list | tuple):
        return [as_cell(it, depth - 1) for it in value]
    if depth and isinstance(value, dict):
        return {str(key): as_cell(it, depth - 1) for key, it in value.items()}
    if sys.modules["pandas"].isna(value) is True:
        return None
    if isinstance(value, str | int) or isinstance(value, float) and math.isfinite(value):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def is_instance(value: object, module: str, name: str) -> bool:
    """It imports nothing."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
