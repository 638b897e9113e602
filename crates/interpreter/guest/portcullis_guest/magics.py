"""The lines that models have learnt from notebooks: `!command`, `%pip …` and `%matplotlib …`."""

import ast
import re
import subprocess

#: The name of `shell` among the builtins.
SHELL = "__shell__"
MAGIC = re.compile(r"(\s*)(?:!(.+)|%(pip\s.+)|%matplotlib\b.*)", re.DOTALL)
FLAGS = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def parse(code: str, name: str) -> ast.Module:
    """Only a line that Python refuses is rewritten, so none within a string is."""
    lines = re.split(r"\r\n?|\n", code)
    while True:
        try:
            tree: ast.Module = compile("\n".join(lines), name, "exec", FLAGS, dont_inherit=True)
            return tree
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            end = index
            while lines[end].endswith("\\") and end + 1 < len(lines):
                end += 1
            magic = MAGIC.fullmatch("\n".join(lines[index : end + 1]))
            if not magic:
                raise
            lines[index : end + 1] = [""] * (end + 1 - index)
            command = magic[2] or magic[3]
            lines[index] = magic[1] + (f"{SHELL}({command!r})" if command else "pass")


def shell(command: str) -> None:
    """As in a notebook, a failure shows only in the output."""
    subprocess.run(command, shell=True, check=False)
