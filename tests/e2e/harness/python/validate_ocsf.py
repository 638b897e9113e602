"""Validates the OCSF events in $EVENTS, a JSON array, each against its class's schema."""

import json
import os

import jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

ocsf = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0"))
problems = []
for event in json.loads(os.environ["EVENTS"]):
    name = ocsf.lookup_class_name_from_uid(class_uid=event["class_uid"])
    schema = ocsf.get_class_schema(class_name=name, profiles=event["metadata"]["profiles"])
    for error in jsonschema.Draft202012Validator(schema).iter_errors(event):
        problems.append(f"{name} {error.json_path}: {error.message[-200:]}")
print(json.dumps(problems))
