"""Copies this interpreter with its loader and libraries, so that the supervisor runs in images that have none.

Run in our own image, as `python3 -m supervisor.runtime FOLDER`.
"""

from __future__ import annotations

import glob
import importlib.util
import marshal
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

from .bundle import MODULES
from .protocol import START

PYC_HEADER = importlib.util.MAGIC_NUMBER + bytes(12)
# From 3.11 on, Python has the first three built in.
BEFORE_THE_BUNDLE = ("abc.py", "codecs.py", "io.py", "encodings/")
ALSO_NEEDED = ["encodings.ascii", "encodings.latin_1"]


def compiled(name: str, file: str) -> bytes:
    with open(file, "rb") as source:
        return marshal.dumps(compile(source.read(), name, "exec", dont_inherit=True, optimize=2))


def write_bundle(path: str, modules: dict[str, bytes]) -> None:
    index, end = {}, 0
    for file, code in modules.items():
        name, start, end = file.removesuffix(".py").replace("/", "."), end, end + len(code)
        index[name.removesuffix(".__init__")] = name.endswith(".__init__"), start, end
    with open(path, "wb") as bundle:
        bundle.writelines([marshal.dumps(index), *modules.values()])


def copy_runtime(target: str) -> None:
    for module in ("server", "toolbox"):
        importlib.import_module(f"{__package__}.{module}")
    for module in ALSO_NEEDED:
        importlib.import_module(module)
    standard = sysconfig.get_path("stdlib")
    library = f"{target}/lib/{os.path.basename(standard)}"
    loaded = {getattr(module, "__file__", None) or "" for module in list(sys.modules.values())}
    needed = {os.path.relpath(file, standard): file for file in loaded if file.startswith(standard + "/")}
    needed |= {f"supervisor/{os.path.basename(f)}": f for f in glob.glob(f"{os.path.dirname(__file__)}/*.py")}
    os.makedirs(f"{library}/lib-dynload")
    shutil.copy(os.__file__, library)  # by which the interpreter knows its home
    modules = {name: compiled(name, file) for name, file in sorted(needed.items()) if name.endswith(".py")}
    for name in needed.keys() - modules.keys():
        shutil.copy(needed[name], f"{library}/{name}")
    with zipfile.ZipFile(f"{target}/lib/python{sys.version_info.major}{sys.version_info.minor}.zip", "w") as archive:
        for name in [name for name in modules if name.startswith(BEFORE_THE_BUNDLE)]:
            archive.writestr(name + "c", PYC_HEADER + modules.pop(name))
    with open(f"{target}/{START}", "wb") as start:
        start.write(PYC_HEADER + modules.pop("supervisor/bundle.py"))
    write_bundle(f"{target}/{MODULES}", modules)

    os.makedirs(f"{target}/bin")
    shutil.copy(sys.executable, f"{target}/bin/python")
    binaries = [sys.executable, *glob.glob(f"{library}/lib-dynload/*.so")]
    for path in set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *binaries], text=True))):
        name = os.path.basename(path)
        shutil.copy(path, f"{target}/lib/{'ld.so' if name.startswith('ld-') else name}")


if __name__ == "__main__":
    copy_runtime(sys.argv[1])
