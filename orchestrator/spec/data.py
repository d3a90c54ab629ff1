"""What manifests and records both build on. Commands that only read the record load no more of `spec` than this."""

import hashlib
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
Decision = Literal["allow", "judge", "ask", "deny"]


def sha256(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Data(BaseModel):
    """Written in camelCase. Schemas are built on first use, which keeps them off the start-up path."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def dump(self, **options: Any) -> Json:
        return self.model_dump(mode="json", exclude_none=True, **options)
