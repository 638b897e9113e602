"""Holds a JSON text against a JSON Schema. Prints each fault, and exits 1 if there is one."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft202012Validator.check_schema(schema)
document = json.loads(sys.argv[2])
faults = [fault.message for fault in Draft202012Validator(schema).iter_errors(document)]
print("\n".join(faults))
sys.exit(1 if faults else 0)
