"""Signs a finished Run's hash chain, and verifies it."""

import base64
import functools
import hashlib
import hmac
import json
import os
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from orchestrator.errors import InvalidInput
from orchestrator.record.events import digest
from orchestrator.spec.base import read_text
from orchestrator.spec.data import sha256

DOMAIN = "orchestrator-record-v1"


class Tampered(Exception):
    pass


class Signer:
    """The operator's key (ORCHESTRATOR_SIGNING_KEY), else one that is made on first use."""

    def __init__(self, home: Path) -> None:
        supplied = os.environ.get("ORCHESTRATOR_SIGNING_KEY")
        path = Path(supplied) if supplied else home / "signing-key.pem"
        if not supplied and not path.exists():
            create_key(path)
        try:
            key = serialization.load_pem_private_key(read_text(path).encode(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise InvalidInput(f"{path}: not an unencrypted Ed25519 private key in PEM form")
        self.key, self.public = key, key.public_key()

    def seal(self, run_id: str, digests: list[str]) -> str:
        """Covers each event's digest, not only the last, so that a forged chain still shows where it departs."""
        signature = base64.b64encode(self.key.sign(statement(run_id, digests))).decode()
        return json.dumps({"run": run_id, "key": fingerprint(self.public), "signature": signature, "digests": digests})

    @functools.cached_property
    def cipher(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(hmac.digest(self.key.private_bytes_raw(), b"handles", "sha256")))

    def encrypt(self, data: bytes) -> str:
        return self.cipher.encrypt(zlib.compress(data, 1)).decode()

    def decrypt(self, text: str) -> bytes:
        try:
            return zlib.decompress(self.cipher.decrypt(text))
        except InvalidToken:
            raise InvalidInput("the Run was started under another signing key, and needs that one to go on") from None


def new_key() -> bytes:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Ed25519PrivateKey.generate().private_bytes(encoding, form, serialization.NoEncryption())


def create_key(path: Path) -> None:
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(new_key())
            draft.flush()
            os.link(draft.name, path)
    except FileExistsError:
        return  # Another process was first, and its key is the key.
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def statement(run_id: str, digests: list[str]) -> bytes:
    return "\n".join([DOMAIN, run_id, *digests]).encode()


def fingerprint(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw())


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(path: Path) -> Ed25519PublicKey:
    return parse_public_key(read_text(path), str(path))


def parse_public_key(pem: str, source: str) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput(f"{source}: not an Ed25519 public key in PEM form; `orchestrator key` prints one")
    return key


def file_digest(file: Any) -> str:
    return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def signed_digests(seal: str | bytes, key: Ed25519PublicKey) -> tuple[str, list[str]]:
    try:
        fields = json.loads(seal)
        if fields["key"] != fingerprint(key):
            raise Tampered(f"signed with the key {fields['key']}, not with {fingerprint(key)}")
        key.verify(base64.b64decode(fields["signature"]), statement(fields["run"], fields["digests"]))
    except (InvalidSignature, ValueError, KeyError, TypeError):
        raise Tampered("the signature does not hold") from None
    return fields["run"], fields["digests"]


def compare(signed: list[str], found: list[str]) -> None:
    for index, expected in enumerate(signed):
        actual = found[index] if index < len(found) else None
        if actual == expected:
            continue
        if expected in found and actual not in signed:
            raise Tampered(f"an event was inserted before event {index + 1}")
        if expected in found:
            raise Tampered(f"event {index + 1} was moved to place {found.index(expected) + 1}")
        raise Tampered(f"event {index + 1} was {'dropped' if actual is None or actual in signed else 'changed'}")
    if len(found) > len(signed):
        raise Tampered(f"an event was added after event {len(signed)}, the last")


def verify_lines(run_id: str, lines: Iterable[str], seal: str, key: Ed25519PublicKey) -> int:
    """The number of events, all of them as signed."""
    signed_run, signed = signed_digests(seal, key)
    if signed_run != run_id:
        raise Tampered(f"the signature is for the Run {signed_run}")
    compare(signed, [digest(line) for line in lines])
    return len(signed)
