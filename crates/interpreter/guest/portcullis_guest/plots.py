"""A backend for matplotlib, in which `show` adds the open figures to the call's results."""

import builtins
import importlib

from . import formats

FigureCanvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg


def show(*_: object, **__: object) -> None:
    """A program that the code starts inherits this backend, and has nowhere to show them."""
    if display := vars(builtins).get("display"):
        formats.show_figures(display)
