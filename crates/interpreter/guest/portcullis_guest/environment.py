"""The sandbox's own virtual environment, which also sees the packages of the Python that made it."""

import importlib.util
import os
import site
import sys
import sysconfig
from pathlib import Path

#: In memory, and the one writable folder from which native code may be loaded.
FOLDER = Path("/opt/portcullis/venv")
PYTHON = str(FOLDER / "bin/python")

#: A cache and bytecode would count toward the memory limit. A refusal is not worth five retries.
PIP_SETTINGS = """
[global]
no-cache-dir = true
disable-pip-version-check = true
progress-bar = off
retries = 1

[install]
compile = false
"""

#: /tmp is too small for large wheels, and no build could run there.
PIP_SCRIPT = f"""#!{PYTHON}
import os, runpy
os.environ["TMPDIR"] = "{FOLDER}/tmp"
runpy.run_module("pip", run_name="__main__")
"""


def create() -> None:
    """Writes what the `venv` module would, whose import alone takes longer."""
    base = Path(sys.executable).resolve()
    version = sysconfig.get_python_version() + ("t" if "t" in sys.abiflags else "")
    packages = FOLDER / f"lib/python{version}/site-packages"
    scripts = FOLDER / "bin"
    for folder in (packages, scripts, FOLDER / "tmp"):
        folder.mkdir(parents=True)
    (FOLDER / "lib64").symlink_to("lib")
    (FOLDER / "pyvenv.cfg").write_text(
        f"home = {base.parent}\ninclude-system-site-packages = false\n"
    )
    (FOLDER / "pip.conf").write_text(PIP_SETTINGS)
    for name in ("python", "python3"):
        (scripts / name).symlink_to(base)
    for name in ("pip", "pip3"):
        (scripts / name).write_text(PIP_SCRIPT)
        (scripts / name).chmod(0o755)

    lines = [f"import site; site.addsitedir({it!r})" for it in site.getsitepackages()]
    lines += [str(Path(__file__).parent.parent), *bundled_pip()]
    (packages / "portcullis.pth").write_text("\n".join(lines) + "\n")
    os.environ["PATH"] = f"{scripts}:{os.environ['PATH']}"
    os.environ["VIRTUAL_ENV"] = str(FOLDER)


def bundled_pip() -> list[str]:
    """For an environment with no pip, as uv makes them. pip runs straight from its wheel."""
    if importlib.util.find_spec("pip"):
        return []
    own = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    of_distribution = Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or own)
    return [str(it) for it in (*of_distribution.glob("pip-*.whl"), *own.glob("pip-*.whl"))][:1]
