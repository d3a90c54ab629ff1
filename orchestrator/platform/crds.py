"""The CustomResourceDefinitions, made from the same models that read manifests from files."""

import json
from collections.abc import Iterator

import yaml

from orchestrator.errors import EXIT_CODES
from orchestrator.record.status import Status
from orchestrator.spec.base import API_VERSION
from orchestrator.spec.data import Json
from orchestrator.spec.load import KINDS
from orchestrator.spec.run import RunSpec

GROUP, VERSION = API_VERSION.split("/")
PLURALS = {"Run": "runs", "Policy": "policies", "Model": "models", "McpServer": "mcpservers", "Skill": "skills"}
SHORT_NAMES = {"Run": "orun", "Policy": "opol", "Model": "omodel", "McpServer": "omcp", "Skill": "oskill"}
COLUMNS = {
    "Run": {
        "Phase": ".status.phase",
        "Reason": ".status.reason",
        "Steps": ".status.usage.steps",
        "Cost": ".status.usage.costUSD",
    },
    "Policy": {"Extends": ".spec.extends", "Default": ".spec.default"},
    "Model": {"Model": ".spec.model", "URL": ".spec.baseUrl"},
    "McpServer": {"URL": ".spec.url"},
    "Skill": {"Skill": ".spec.name", "Version": ".spec.version"},
}
TYPES = {"Steps": "integer", "Cost": "number", "Age": "date"}
KEPT = ("type", "description", "enum", "pattern", "required", "minimum", "maximum", "minItems", "format", "oneOf")
CHANGEABLE = ("cancel", "ttlAfterFinished")
FINISHED = str([str(phase) for phase in EXIT_CODES])


def collection(kind: str, namespace: str | None = None) -> str:
    return f"/apis/{API_VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{PLURALS[kind]}"


def structural(schema: Json, definitions: Json) -> Json:
    """Kubernetes takes no references and no unions. Defaults stay out, so an object holds only what was written."""
    if options := [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]:
        schema = options[0] | {name: value for name, value in schema.items() if name != "anyOf"}
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    result = {name: value for name, value in schema.items() if name in KEPT or name.startswith("x-kubernetes-")}
    if "exclusiveMinimum" in schema and "type" in schema:
        result |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if schema.get("default") not in (None, "", [], {}):
        result["description"] = f"{result.get('description', '')} Default: {schema['default']}.".lstrip()
    if "items" in schema:
        result["items"] = structural(schema["items"], definitions)
    if "properties" in schema:
        result["properties"] = {name: structural(about, definitions) for name, about in schema["properties"].items()}
    elif isinstance(values := schema.get("additionalProperties"), dict):
        result["additionalProperties"] = structural(values, definitions)
    elif schema.get("type") == "object":
        result["x-kubernetes-preserve-unknown-fields"] = True
    return result


def rules(schema: Json, *pairs: tuple[str, str]) -> None:
    schema.setdefault("x-kubernetes-validations", []).extend(
        {"rule": rule, "message": message} for rule, message in pairs
    )


def run_schemas(spec: Json) -> Json:
    fixed = [field.alias or name for name, field in RunSpec.model_fields.items() if field.alias not in CHANGEABLE]
    immutable = "a Run's spec cannot change; cancel it, and apply a new Run"
    for name in fixed:
        rules(spec["properties"][name], ("self == oldSelf", immutable))
    rules(
        spec,
        (" && ".join(f"has(self.{name}) == has(oldSelf.{name})" for name in fixed), immutable),
        (
            "!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)",
            "a cancel cannot be taken back",
        ),
    )
    generated = Status.model_json_schema(mode="serialization")
    status = structural(generated, generated["$defs"])
    del status["required"]
    text = {"type": "string"}
    condition = {
        "type": "object",
        "properties": dict.fromkeys(("type", "status", "reason", "lastTransitionTime"), text),
    }
    status["properties"] |= {
        "conditions": {"type": "array", "items": condition},
        "observedGeneration": {"type": "integer"},
        "epoch": {"type": "integer", "description": "Rises when another replica takes the Run over."},
    }
    rules(
        status,
        ("self.epoch >= oldSelf.epoch", "another replica has taken this Run over"),
        (f"!(oldSelf.phase in {FINISHED}) || self.phase == oldSelf.phase", "this Run has ended"),
    )
    return {"spec": spec, "status": status}


def definition(kind: str) -> Json:
    generated = KINDS[kind].model_json_schema()
    spec = structural(generated["properties"]["spec"], generated["$defs"])
    # A rule gives a clearer message than oneOf, but inside a list its cost would be over Kubernetes' budget.
    if choices := [option["required"][0] for option in spec.pop("oneOf", ())]:
        rules(spec, (" != ".join(f"has(self.{name})" for name in choices), f"give exactly one of {', '.join(choices)}"))
    schema = {"type": "object", "description": KINDS[kind].__doc__, "required": ["spec"]}
    columns = [
        {"name": name, "jsonPath": path, "type": TYPES.get(name, "string")}
        for name, path in {**COLUMNS[kind], "Age": ".metadata.creationTimestamp"}.items()
    ]
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": columns,
        **({"subresources": {"status": {}}} if kind == "Run" else {}),
        "schema": {"openAPIV3Schema": {**schema, "properties": run_schemas(spec) if kind == "Run" else {"spec": spec}}},
    }
    names = {"kind": kind, "plural": PLURALS[kind], "singular": kind.lower(), "shortNames": [SHORT_NAMES[kind]]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURALS[kind]}.{GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {**names, "categories": ["orchestrator"]},
            "versions": [version],
        },
    }


def fields(schema: Json, path: str = "") -> Iterator[str]:
    for name, about in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(about.get("items", about), f"{path}.{name}")


def dropped_fields(kind: str, served: Json) -> list[str]:
    """An older CRD silently drops the fields that it does not know, a limit among them perhaps."""
    ours, theirs = (
        {*fields(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])} for crd in (definition(kind), served)
    )
    return sorted(field.lstrip(".") for field in ours - theirs)


def chart_template() -> str:
    unshared = json.loads(json.dumps([definition(kind) for kind in PLURALS]))
    text = yaml.safe_dump_all(unshared, sort_keys=False, width=120)
    return "# Made by `make crds`.\n{{- if .Values.crds }}\n" + text + "{{- end }}\n"
