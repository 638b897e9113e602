"""Holds a JSON text against a JSON Schema. Prints each fault, and exits 1 if there is one."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

schema = json.loads(Path(sys.argv[1]).read_text())
validator = validator_for(schema, default=Draft202012Validator)
validator.check_schema(schema)
document = json.loads(sys.argv[2])
faults = [fault.message for fault in validator(schema).iter_errors(document)]
print("\n".join(faults))
sys.exit(1 if faults else 0)
