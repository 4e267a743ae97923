"""The parts of the OpenAPI schema that FastAPI cannot see, because we read bodies ourselves."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from sensemble_solvers.spec import Job
from sensemble_solvers.spec.caption import Caption

from .schemas import Problem

_REFERENCE = "#/components/schemas/{model}"
_DECAY = {"states": {"y": 2}, "parameters": {"k": 0.5}, "equations": {"y": "-k*y"}}
_EXAMPLES = {
    "jacobian": {
        "summary": "The Jacobian of two Lorenz members",
        "value": Job.model_config["json_schema_extra"]["examples"][0],  # type: ignore[index]
    },
    "gradient": {
        "summary": "A least-squares loss and its gradient, over a grid",
        "value": {
            "model": _DECAY,
            "ensemble": {"grid": {"k": {"linspace": [0.1, 1, 10]}}},
            "time": {"save": [1, 2, 3]},
            "analysis": {
                "kind": "gradient",
                "loss": {"sum": "(y - seen)^2"},
                "data": {"seen": [1.2, 0.7, 0.5]},
            },
        },
    },
}
_JOB = {"schema": {"$ref": _REFERENCE.format(model="Job")}}

BINARY = {"schema": {"type": "string", "format": "binary"}}
JOB_BODY = {
    "requestBody": {
        "required": True,
        "description": "The job, as JSON. With any other content type it may also be YAML.",
        "content": {"application/json": _JOB | {"examples": _EXAMPLES}},
    }
}
CAPTION_BODY = {
    "requestBody": {
        "required": True,
        "description": "The fields to change. The others stay as they are.",
        "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(model="Caption")}}},
    }
}
TENSOR_BODY = {
    "requestBody": {
        "required": True,
        "description": "A .npy file of real numbers.",
        "content": {"application/octet-stream": BINARY},
    }
}


def describe(app: FastAPI) -> dict[str, Any]:
    schema = get_openapi(
        title=app.title, version=app.version, summary=app.summary, routes=app.routes
    )
    components = schema["components"]
    for model in (Job, Caption, Problem):
        own = model.model_json_schema(ref_template=_REFERENCE)
        components["schemas"] |= own.pop("$defs", {}) | {model.__name__: own}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return schema | {"security": [{"key": []}]}
