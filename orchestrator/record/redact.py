"""Keeps known secrets out of the record, the traces and the model's sight."""

import base64
import json
import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from orchestrator.errors import InvalidInput
from orchestrator.spec.base import SecretRef
from orchestrator.spec.model import Endpoint

MARK = "[redacted]"
MIN_LENGTH = 8  # Local servers take dummy keys such as "ollama", which are also ordinary words.
DUMMY_KEYS = {"lm-studio", "not-needed", "not-required", "anything", "placeholder", "sk-no-key-required"}
SENSITIVE_HEADER = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)


def spellings(secret: str) -> set[str]:
    """The secret as programs commonly print it."""
    encoded = base64.b64encode(secret.encode(errors="replace")[: len(secret) // 3 * 3]).decode()
    return {secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], encoded}


class Secrets:
    """The one place where secrets are read, so that each is known before it can leak."""

    def __init__(self, fetched: dict[str, str] | None = None) -> None:
        self.known: list[str] = []
        self.signs = {"\\ud"}  # in ASCII JSON, of what `scrub` would change; this one is half of a character
        self.fetched = fetched or {}
        """Values of Kubernetes Secrets, by NAMESPACE/NAME/KEY."""

    def add(self, secret: str) -> str:
        if len(secret) >= MIN_LENGTH and secret not in DUMMY_KEYS:
            forms = spellings(secret)
            self.known = sorted({*self.known, *forms}, key=len, reverse=True)
            self.signs = self.signs | {json.dumps(form)[1:-1] for form in forms}  # not in place: threads add too
        return secret

    def read(self, reference: SecretRef) -> str:
        key = reference.secret_key_ref
        return self.add((key and self.fetched.get(f"{key.name}/{key.key}")) or reference.read())

    def read_header(self, reference: SecretRef) -> str:
        if not re.fullmatch("[ -~]+", value := self.read(reference)):
            raise InvalidInput(f"the secret in {reference.dump()} is not one line of ASCII text")
        self.add(value.split()[-1])
        return value

    def add_url(self, url: str | None) -> None:
        parts = urlsplit(url or "")
        self.add(unquote(parts.password or parts.username or ""))

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        self.add_url(endpoint.proxy)
        for name, value in endpoint.headers.items():
            if SENSITIVE_HEADER.search(name) and value.strip():
                self.add(value.split()[-1])
        return endpoint.headers | {name: self.read_header(ref) for name, ref in endpoint.secret_headers.items()}

    def redact(self, text: str) -> str:
        for secret in self.known:
            text = text.replace(secret, MARK)
        return text

    def is_clean(self, ascii_json: str) -> bool:
        """Much quicker than `scrub`, and true only if that would change nothing."""
        return not any(sign in ascii_json for sign in self.signs)

    def scrub(self, value: Any) -> Any:
        """Redacts all text in JSON data, and replaces what UTF-8 cannot hold."""
        if isinstance(value, str):
            return self.redact(value if value.isascii() else value.encode(errors="replace").decode())
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        return [self.scrub(item) for item in value] if isinstance(value, list) else value
