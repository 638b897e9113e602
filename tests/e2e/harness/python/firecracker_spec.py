"""firecracker_spec.py SPEC CONFIG: exits 1 if the config breaks the spec, or has a field that it lacks."""

import json
import sys
from pathlib import Path

from jsonschema import Draft4Validator


def close(schema):
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


spec = json.loads(Path(sys.argv[1]).read_text(), object_hook=close)
schema = {"definitions": spec["definitions"], "$ref": "#/definitions/FullVmConfiguration"}
Draft4Validator(schema).validate(json.loads(Path(sys.argv[2]).read_text()))
