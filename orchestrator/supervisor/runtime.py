"""Copies this interpreter with its loader and libraries, so that the supervisor runs in images that have none.

Run in our own image, as `python3 -m supervisor.runtime FOLDER`.
"""

from __future__ import annotations

import compileall
import glob
import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig

from .protocol import RUNTIME

ALSO_NEEDED = [
    "runpy",
    "encodings.idna",
    "encodings.ascii",
    "encodings.latin_1",
    "importlib.machinery",
    "concurrent.futures.thread",
]


def copy_runtime(target: str) -> None:
    for module in ("server", "toolbox"):
        importlib.import_module(f"{__package__}.{module}")
    for module in ALSO_NEEDED:
        importlib.import_module(module)
    standard = sysconfig.get_path("stdlib")
    library = f"{target}/lib/{os.path.basename(standard)}"
    loaded = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
    for file in {os.__file__, *(file for file in loaded if file.startswith(standard + "/"))}:
        os.makedirs(os.path.dirname(copy := library + file[len(standard) :]), exist_ok=True)
        shutil.copy(file, copy)
    shutil.copytree(os.path.dirname(__file__), f"{library}/supervisor")
    compileall.compile_dir(library, quiet=1, ddir=f"{RUNTIME}/lib/{os.path.basename(standard)}")

    os.makedirs(f"{target}/bin")
    shutil.copy(sys.executable, f"{target}/bin/python")
    binaries = [sys.executable, *glob.glob(f"{library}/lib-dynload/*.so")]
    for path in set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *binaries], text=True))):
        name = os.path.basename(path)
        shutil.copy(path, f"{target}/lib/{'ld.so' if name.startswith('ld-') else name}")


if __name__ == "__main__":
    sys.modules["ssl"] = None  # type: ignore[assignment]
    copy_runtime(sys.argv[1])
