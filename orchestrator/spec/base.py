"""What all manifests share."""

import difflib
import io
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError

from orchestrator.errors import InvalidInput
from orchestrator.locations import WORKSPACE
from orchestrator.spec.data import Data, Json
from orchestrator.spec.documents import typed

API_VERSION = "orchestrator.dev/v1alpha1"
MAX_TEXT_BYTES = 64 * 2**20


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean {known[nearest[0]]!r}?"
    return f"choose from {', '.join(known.values())}" if known else "there are none"


class Spec(Data):
    """Part of a manifest: frozen, with no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    one_of: ClassVar[tuple[str, ...]] = ()
    """Fields of which exactly one is to be given."""

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        names = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in names and key not in cls.model_fields:
                context = {"field": key, "hint": suggestion(key, names)}
                raise PydanticCustomError("unknown_field", "unknown field; {hint}", context)
        return {key: value for key, value in data.items() if value is not None}

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if self.one_of and sum(getattr(self, name) is not None for name in self.one_of) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.alternatives())}")
        return self

    @classmethod
    def alternatives(cls) -> list[str]:
        return [cls.model_fields[name].alias or name for name in cls.one_of]

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        schema = handler(core_schema)
        if names := cls.alternatives():
            handler.resolve_ref_schema(schema)["oneOf"] = [{"required": [name]} for name in names]
        return schema

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def shaped(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:80]!r} must be {description}")
        return text

    return AfterValidator(check)


def is_remote(info: ValidationInfo) -> bool:
    """The manifest comes from someone who has no business with the controller's own files and variables."""
    return bool((info.context or {}).get("remote"))


def beside_manifest(path: str, info: ValidationInfo) -> str:
    if is_remote(info):
        with_kubectl = "use git, content, or `configMap: NAME` after `kubectl create configmap NAME --from-file=PATH`"
        raise ValueError(
            f"a server cannot see local paths. `orchestrator run FILE --server URL` uploads inputs; or {with_kubectl}"
        )
    return os.path.abspath(os.path.join((info.context or {}).get("folder", ""), os.path.expanduser(path)))


def inside_workspace(path: str) -> str:
    relative = posixpath.relpath(posixpath.join(WORKSPACE, path), WORKSPACE)
    if relative.split("/")[0] == "..":
        raise ValueError(f"{path!r} is outside {WORKSPACE}")
    return relative + "/" * (path.endswith("/") and relative != ".")


def web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


Name = Annotated[
    str,
    shaped(
        r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?",
        "at most 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    ),
]
Text = Annotated[str, shaped(r"[^\0]*", "free of NUL characters")]
Filled = Annotated[str, shaped(r"\s*[^\s\0][^\0]*", "text that is not empty and has no NUL characters")]
Variable = Annotated[str, shaped(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]
Header = Annotated[str, shaped(r"[-\w.]+", "the name of an HTTP header")]
HeaderValue = Annotated[str, shaped(r"[ -~]*", "one line of ASCII text")]
HostPath = Annotated[
    Filled, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path), AfterValidator(beside_manifest)
]
WorkspacePath = Annotated[Filled, AfterValidator(inside_workspace)]
Url = Annotated[str, AfterValidator(web_address)]
AnyJson = Annotated[Json, BeforeValidator(typed)]


class SecretKeyRef(Spec):
    name: str
    key: str


class SecretRef(Spec):
    """Where a secret is kept. Manifests and the record hold only this."""

    one_of = ("env", "file", "secret_key_ref")
    env: Variable | None = None
    file: HostPath | None = None
    secret_key_ref: SecretKeyRef | None = None

    @model_validator(mode="after")
    def _own_secret(self, info: ValidationInfo) -> Self:
        if self.env and is_remote(info):
            raise ValueError(
                "a server takes a secret not from env, but from secretKeyRef on a cluster, or from its own manifests"
            )
        return self

    def read(self) -> str:
        if self.env:
            if not (value := os.environ.get(self.env, "").strip()):
                raise InvalidInput(f"the environment variable {self.env} is not set")
            return value
        if self.file:
            return read_text(Path(self.file)).strip()
        raise InvalidInput("secretKeyRef needs Kubernetes; on one machine, use env or file")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            if len(content := file.read(MAX_TEXT_BYTES + 1)) > MAX_TEXT_BYTES:
                raise InvalidInput(f"{path}: larger than {MAX_TEXT_BYTES >> 20} MiB")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"{path}: not UTF-8 text") from None


class Metadata(Spec):
    name: Name
    namespace: Name | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Manifest(Spec):
    api_version: Literal["orchestrator.dev/v1alpha1"]
    kind: str
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)
