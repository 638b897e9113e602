"""A build backend that compiles one C module into a wheel."""

import subprocess
import sysconfig
import zipfile

SOURCE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", "compiled inside"};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    include = sysconfig.get_path("include")
    compile_it = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", "native.so"]
    subprocess.run(compile_it, input=SOURCE, text=True, check=True)
    name, info = "native-1.0-py3-none-any.whl", "native-1.0.dist-info"
    with zipfile.ZipFile(f"{wheel_directory}/{name}", "w") as wheel:
        wheel.write("native.so")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: native\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
