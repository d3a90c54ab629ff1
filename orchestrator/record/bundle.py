"""A finished Run as one zip file: its events, their signature and its result files."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from orchestrator.errors import InvalidInput
from orchestrator.record.audit import Tampered, compare, file_digest, signed_digests
from orchestrator.spec.data import sha256

MAX_LINE = 256 * 2**20


def saved_digests(lines: Iterable[str]) -> dict[str, str]:
    last: dict[str, str] = {}
    for line in lines:
        if '"type":"ResultsSaved"' in line and (fields := json.loads(line))["type"] == "ResultsSaved":
            last = fields["data"]["digests"]
    return last


def write_bundle(target: IO[bytes], lines: list[str], seal: str, results: Iterable[tuple[str, IO[bytes]]]) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        bundle.writestr("events.jsonl", "".join(line + "\n" for line in lines))
        bundle.writestr("seal.json", seal)
        for name, file in results:
            with bundle.open(f"results/{name}", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)


def verify_bundle(path: Path, key: Ed25519PublicKey) -> tuple[str, int, list[str]]:
    """The Run's id, the number of its events, and the result files that the bundle lacks."""
    try:
        with zipfile.ZipFile(path) as bundle:
            names = [name for name in bundle.namelist() if not name.endswith("/")]
            if len(set(names)) < len(names):
                raise Tampered("the bundle holds two files of one name")
            run_id, signed = signed_digests(bundle.open("seal.json").read(MAX_LINE), key)
            with bundle.open("events.jsonl") as file:
                lines = (file.readline(MAX_LINE) for _ in range(2 * len(signed)))
                compare(signed, [sha256(line.rstrip(b"\r\n")) for line in lines if line])
            digests = saved_digests(map(bytes.decode, bundle.open("events.jsonl")))
            expected = {f"results/{name}": value for name, value in digests.items()}
            for name in sorted(set(names) - {"seal.json", "events.jsonl"}):
                if name not in expected or file_digest(bundle.open(name)) != expected[name]:
                    raise Tampered(f"{name} was {'changed' if name in expected else 'added'}")
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidInput(f"{path}: not a readable bundle: {error}") from None
    return run_id, len(signed), sorted(expected.keys() - set(names))
