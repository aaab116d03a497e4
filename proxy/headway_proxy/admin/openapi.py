"""The OpenAPI description, drawn from the routes that are served and the types that they use."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import hdrs, web

from headway_proxy.build import build_name

_REFERENCE = "#/components/schemas/{name}"
_ABOUT = (
    "See and steer the runs that pass through Headway. Times are Unix seconds and costs are US dollars."
    " Objects may gain fields, and sets of values may grow."
)

Schema = dict[str, Any]


class Problem(msgspec.Struct):
    """Problem details (RFC 9457). Where one `field` is at fault, `hint` tells a person how to correct it."""

    type: str
    title: str
    status: int
    detail: str
    error: dict[str, str]
    field: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Callable[[web.Request], Awaitable[object]]
    answer: type
    query: type | None = None
    body: type | None = None


def describe_api(router: web.UrlDispatcher, operations: Sequence[Operation]) -> Schema:
    """A route that is not one of `operations` is listed with no more than its handler's docstring."""
    shapes = [shape for one in operations for shape in (one.answer, one.query, one.body) if shape]
    _, schemas = msgspec.json.schema_components([Problem, *shapes], ref_template=_REFERENCE)
    typed = {(one.method, re.sub(r":[^}]*", "", one.path)): one for one in operations}
    paths: dict[str, Schema] = {}
    for route in router.routes():
        if route.resource is None or route.method == hdrs.METH_HEAD:
            continue
        path = route.resource.canonical
        for method in ("GET", "POST") if route.method == hdrs.METH_ANY else (route.method,):
            operation = typed.get((method, path))
            described = _outline(path, operation.handler if operation else route.handler)
            if operation:
                _add_types(described, operation, schemas)
            paths.setdefault(path, {})[method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "Headway admin API", "version": build_name(), "description": _ABOUT},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _outline(path: str, handler: object) -> Schema:
    docstring = inspect.getdoc(handler) if inspect.isroutine(handler) else None
    return {
        **({"summary": docstring.partition("\n")[0]} if docstring else {}),
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", path)
        ],
        "responses": {"200": {"description": "Done."}, "401": _problem("The token is missing or wrong.")},
    }


def _add_types(described: Schema, operation: Operation, schemas: Schema) -> None:
    described["operationId"] = operation.handler.__name__
    responses = described["responses"]
    responses["200"]["content"] = _content("application/json", operation.answer)
    if described["parameters"]:
        responses["404"] = _problem("The run or quota is unknown or has expired.")
        responses["503"] = _problem("The store did not answer.")
    if operation.query or operation.body:
        responses["400"] = _problem("The request cannot be used.")
    if operation.body:
        responses["403"] = _problem("The token may only read.")
        responses["409"] = _problem("The order does not fit the run or quota as it now stands.")
        described["requestBody"] = {
            "required": False,
            "content": _content("application/json", operation.body),
        }
    if operation.query:
        for name, schema in schemas.pop(operation.query.__name__)["properties"].items():
            about = schema.pop("description")
            plain = schema["anyOf"][0] if "anyOf" in schema else schema  # A query cannot hold a null.
            described["parameters"].append(
                {"name": name, "in": "query", "description": about, "schema": plain}
            )


def _problem(description: str) -> Schema:
    return {"description": description, "content": _content("application/problem+json", Problem)}


def _content(media_type: str, shape: type) -> Schema:
    return {media_type: {"schema": {"$ref": _REFERENCE.format(name=shape.__name__)}}}
