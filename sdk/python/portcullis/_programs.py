"""What starts each kind of code in the sandbox. Its first argument is a descriptor of the code."""

#: Where the host's wasmtime and Pyodide are mounted.
WASM_TOOLS = "/opt/portcullis"

PYTHON = """
import linecache, sys, traceback
def main():
    with open(int(sys.argv.pop(1)), encoding="utf-8") as file:
        code = file.read()
    linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
    module = sys.modules["__main__"] = type(sys)("__main__")
    try:
        exec(compile(code, "<code>", "exec"), vars(module))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)
main()
"""

#: The module gets its arguments and the standard streams: no file, variable or socket.
WASMTIME = f"""
import sys
sys.path.insert(0, "{WASM_TOOLS}")
import wasmtime
engine = wasmtime.Engine()
linker, store, wasi = wasmtime.Linker(engine), wasmtime.Store(engine), wasmtime.WasiConfig()
wasi.argv = ["module", *sys.argv[2:]]
wasi.inherit_stdin(), wasi.inherit_stdout(), wasi.inherit_stderr()
store.set_wasi(wasi)
linker.define_wasi()
try:
    with open(int(sys.argv[1]), "rb") as file:
        module = wasmtime.Module(engine, file.read())
    linker.instantiate(store, module).exports(store)["_start"](store)
except wasmtime.ExitTrap as exit:
    sys.exit(exit.code)
except KeyError:
    sys.exit("the module exports no _start")
except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
    sys.exit(str(error))
"""

#: The code gets none of Node's globals, and a file system of Pyodide's own.
PYODIDE = f"""
const code = require("fs").readFileSync(Number(process.argv[1]), "utf8");
require("{WASM_TOOLS}/pyodide").loadPyodide({{ jsglobals: Object.create(null), env: {{}} }}).then((pyodide) => {{
  pyodide.unregisterJsModule("pyodide_js");
  const main = `
import sys, traceback
sys.modules.pop("pyodide_js", None)
status = 0
try:
    exec(compile(code, "<code>", "exec"), {{"__name__": "__main__"}})
except SystemExit as exit:
    status = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
except BaseException as error:
    traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    status = 1
sys.stdout.flush(), sys.stderr.flush()
status`;
  const fs = require("fs");
  pyodide.setStdout({{ write: (bytes) => fs.writeSync(1, bytes) }});
  pyodide.setStderr({{ write: (bytes) => fs.writeSync(2, bytes) }});
  process.exitCode = pyodide.runPython(main, {{ globals: pyodide.toPy({{ code }}) }});
}});
"""
