"""A finished Run as one zip file: its events, their signature and its result files."""

import shutil
import zipfile
from collections.abc import Iterable
from typing import IO


def write_bundle(target: IO[bytes], lines: list[str], seal: str, results: Iterable[tuple[str, IO[bytes]]]) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        bundle.writestr("events.jsonl", "".join(line + "\n" for line in lines))
        bundle.writestr("seal.json", seal)
        for name, file in results:
            with bundle.open(f"results/{name}", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)
