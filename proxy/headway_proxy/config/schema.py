"""Prints the JSON Schema of the configuration file: `python -m headway_proxy.config.schema`."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from headway_proxy.config.fields import NAME_PATTERN, Section
from headway_proxy.config.model import STDIO_KEYS, Config
from headway_proxy.config.sections import KEYS_WITH_OFF, LimitSettings

Schema = dict[str, Any]

_TEXT_FORMS = {
    "variable": {"type": "string", "pattern": r"\$\{[A-Za-z_]"},
    "digits": {"type": "string", "pattern": "^[0-9][0-9_]*$"},
    "yesOrNo": {"enum": ["yes", "no", "on", "off", "true", "false"]},
    "off": {"enum": ["off", "none", False]},  # To a YAML 1.1 reader, `off` is false.
}


def build_schema() -> Schema:
    """Return pydantic's schema, widened from the values that settings hold to the ways they are written."""
    schema = Config.model_json_schema()
    definitions = schema.pop("$defs")
    _describe(Section, definitions | {Config.__name__: schema})
    for section in (schema, *definitions.values()):
        section.pop("title", None)
        if "properties" in section:
            section["type"] = ["object", "null"]
            section["properties"] = {key: _widen(key, it) for key, it in section["properties"].items()}
    stdio = {
        "minProperties": 1,
        "propertyNames": {"enum": list(STDIO_KEYS)},
        "properties": {"protocol": {"not": {"enum": ["rest", "llm"]}}},
    }
    upstream = definitions["Upstream"] | {"type": "object", "anyOf": [{"required": ["url"]}, stdio]}
    definitions["Upstream"] = {"anyOf": [upstream["properties"]["url"], upstream]}
    webhook = definitions["Webhook"] | {"type": "object"}
    webhook["properties"]["url"]["anyOf"][0]["pattern"] = "^https?://"  # It may have a login and a query.
    definitions["Webhook"] = {"anyOf": [webhook["properties"]["url"], webhook]}
    for named in ("profiles", "client_keys"):
        schema["properties"][named]["propertyNames"] = {"pattern": f"^{NAME_PATTERN}$"}
    schema["properties"]["upstreams"]["propertyNames"] = {"pattern": f"^(?!r$){NAME_PATTERN}$"}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "Headway",
        **schema,
        "$defs": definitions | _TEXT_FORMS,
    }


def _describe(base: type[Section], schemas: dict[str, Schema]) -> None:
    """Add the docstring under each setting. pydantic would parse the source for it at every start."""
    for section in base.__subclasses__():
        _describe(section, schemas)
        settings = schemas.get(section.__name__, {}).get("properties", {})
        for owner in reversed(section.__mro__[: section.__mro__.index(Section)]):
            for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(owner)).body[0])):
                match pair:
                    case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))) if key in settings:
                        settings[key]["description"] = inspect.cleandoc(text)


def _widen(key: str, setting: Schema) -> Schema:
    # defaults.yaml gives the defaults, in the units that people write.
    form = {word: it for word, it in setting.items() if word not in ("title", "default", "description")}
    note = {"description": setting["description"]} if "description" in setting else {}
    if form.get("type") == "object":
        return note | form | {"type": ["object", "null"]}
    if "$ref" in form and not note:
        return form
    forms = [flat for it in form.get("anyOf", [form]) for flat in it.get("anyOf", [it])]
    kinds = [it.get("type") for it in forms]
    text_forms = {
        "digits": "integer" in kinds and "string" not in kinds,
        "yesOrNo": "boolean" in kinds,
        "off": key in (*KEYS_WITH_OFF, "notice", "proxy", "review"),
        "variable": True,
    }
    if key in ("token", "read_token", "secret", "api_key"):
        forms = [{"type": ["string", "number", "null"]}]
    elif key == "url":
        forms = [{"type": "string", "pattern": "^https?://[^/?#@]+(/[^?#]*)?$"}]
    elif key == "store":
        forms = [
            {"type": "string", "pattern": r"^(local$|memory$|rediss?(\+sentinel|\+cluster)?://|unix://)"}
        ]
    elif key in LimitSettings.model_fields and key not in KEYS_WITH_OFF:
        forms.remove({"type": "null"})
    elif key == "summaries":
        forms.append({"const": False})
    return note | {
        "anyOf": forms + [{"$ref": f"#/$defs/{name}"} for name, fits in text_forms.items() if fits]
    }


if __name__ == "__main__":
    print(json.dumps(build_schema(), indent=2))
