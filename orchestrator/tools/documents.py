"""PDF, DOCX, XLSX and PPTX as text.

Each document is parsed in a sandbox of its own. So it works whatever the task's image holds, a hostile file meets
nothing but walls, and the task cannot bend the text against which its citations are checked.
"""

import asyncio
import contextlib
import importlib.util
import posixpath
import time
from pathlib import Path

from orchestrator.errors import Stop
from orchestrator.sandbox.backend import Backend, Blueprint, Say
from orchestrator.sandbox.inputs import InputReader
from orchestrator.sandbox.sandbox import Confinement, Sandbox, Watcher
from orchestrator.sandbox.tree import Tree
from orchestrator.spec.data import sha256
from orchestrator.spec.run import MIB, Input, SandboxSpec
from orchestrator.supervisor.protocol import Refused

# Pure Python, so our own locked versions can be copied in. Only lxml and Pillow come from the image.
LIBRARIES = {".pdf": ["pypdf"], ".docx": ["docx"], ".xlsx": ["openpyxl", "et_xmlfile"], ".pptx": ["pptx"]}
MAX_DOCUMENT, MAX_TEXT = 30 * MIB, 16 * MIB
SECONDS = 120


def is_document(path: str) -> bool:
    return posixpath.splitext(path.lower())[1] in LIBRARIES


def library_inputs(suffix: str) -> list[Input]:
    paths = [Path(__file__).with_name("extract.py")]
    for name in (*LIBRARIES[suffix], "typing_extensions"):
        found = importlib.util.find_spec(name)
        assert found
        paths.append(Path((found.submodule_search_locations or [found.origin or ""])[0]))
    return [Input.model_validate({"from": str(path), "to": path.name}) for path in paths]


class Documents:
    def __init__(self, backend: Backend, run_id: str, runtime_class_name: str | None, say: Say) -> None:
        self.backend, self.run_id, self.say = backend, run_id, say
        self.spec = SandboxSpec(memory=1024 * MIB, disk=128 * MIB, pids=16, runtime_class_name=runtime_class_name)
        self.texts: dict[str, bytes] = {}

    async def text(self, path: str, content: bytes) -> bytes:
        """Raises Refused if it cannot be read."""
        if len(content) > MAX_DOCUMENT:
            raise Refused(f"it is larger than {MAX_DOCUMENT >> 20} MiB")
        suffix = posixpath.splitext(path.lower())[1]
        if (key := sha256(content) + suffix) not in self.texts:
            while sum(map(len, self.texts.values())) > MAX_TEXT:
                del self.texts[next(iter(self.texts))]
            try:
                self.texts[key] = await self.extract(suffix, content)
            except Stop as stop:  # It ends this reading, not the Run.
                raise Refused(f"its reader was stopped ({stop.reason}: {stop.message})") from None
        return self.texts[key]

    async def extract(self, suffix: str, content: bytes) -> bytes:
        image = await self.backend.prepare(self.spec, ["python3"], self.say)
        sandbox = Sandbox(self.backend, Blueprint(self.run_id, self.spec, image, MIB), Watcher())
        async with contextlib.aclosing(sandbox):
            await sandbox.start()
            with Tree() as files:
                await asyncio.to_thread(
                    InputReader(files, lambda _: False, self.spec.disk).read, library_inputs(suffix)
                )
                files.add_file(f"document{suffix}", [content], 0o644, time.time())
                await sandbox.put(files, is_input=True)
            await sandbox.confine(Confinement(), {}, "document")
            done = await sandbox.run(f"python3 extract.py document{suffix}", SECONDS)
            if sandbox.stopped:
                raise sandbox.stopped
            if done.exit:
                cause = (
                    f"it took over {SECONDS} s" if done.ended else done.output.decode(errors="replace").strip()[-300:]
                )
                raise Refused(f"it cannot be read as {suffix[1:].upper()}: {cause}")
            with await sandbox.changes() as changes:
                if not (text := changes.file("text.txt")) or text.size > MAX_TEXT:
                    raise Refused(f"its text is larger than {MAX_TEXT >> 20} MiB")
                return text.read(MAX_TEXT)
