"""Starts the supervisor in a container, with its modules mapped from one file.

From a folder or a zip file, each module would cost a search and several walks from the root.
"""

import marshal
import mmap
import sys
from _frozen_importlib import ModuleSpec

MODULES = "lib/modules"  # their code, after an index: whether each is a package, its start and its end


class Bundle:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.index: dict[str, tuple[bool, int, int]] = marshal.load(file)
            self.code = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))[file.tell() :]

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        return ModuleSpec(name, self, is_package=self.index[name][0]) if name in self.index else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        """The usual kind."""

    def exec_module(self, module: object) -> None:
        _, start, end = self.index[vars(module)["__name__"]]
        exec(marshal.loads(self.code[start:end]), vars(module))


if __name__ == "__main__":
    sys.meta_path.insert(-1, Bundle(f"{sys.prefix}/{MODULES}"))  # after what is built in
    __import__("supervisor.__main__")
