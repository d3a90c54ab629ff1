"""The file tools. They act inside the sandbox, as the task's user and under its file rules."""

import io
import posixpath
import re
from typing import Any, ClassVar

from pydantic import Field

from orchestrator.locations import TASK_HOME, WORKSPACE
from orchestrator.sandbox.stream import distrust
from orchestrator.spec.data import Json
from orchestrator.spec.globs import PathGlobs
from orchestrator.supervisor.files import page
from orchestrator.supervisor.protocol import Refused
from orchestrator.tools.bench import Bench
from orchestrator.tools.documents import MAX_DOCUMENT, Documents, is_document
from orchestrator.tools.tool import Arguments, BadCall, Forbidden, Result

PAGE_MARGIN = 8192  # read beyond a page, so that a secret across its end is still redacted


class ReadArguments(Arguments):
    """Read a text, PDF, DOCX, XLSX or PPTX file, a part at a time."""

    tool = "read_file"
    path: str = Field(min_length=1, max_length=4096)
    offset: int = Field(1, ge=0, le=10**9, description="first line, from 1")
    limit: int = Field(2000, ge=1, le=10**9, description="lines")


class WriteArguments(Arguments):
    """Create or replace a file, and its folders."""

    tool = "write_file"
    path: str = Field(min_length=1, max_length=4096)
    content: str


class EditArguments(Arguments):
    """Replace exact text that occurs once in a file, or everywhere with `all`."""

    tool = "edit_file"
    path: str = Field(min_length=1, max_length=4096)
    old: str = Field(min_length=1)
    new: str
    all: bool = False


class FileTool:
    arguments: ClassVar[type[Arguments]]

    def __init__(self, bench: Bench, protected: PathGlobs, documents: Documents) -> None:
        self.bench, self.protected, self.documents = bench, protected, documents
        self.sandbox, self.secrets = bench.sandbox, bench.recorder.secrets
        self.name = self.arguments.tool

    @property
    def definition(self) -> Json:
        return self.arguments.definition()

    async def prepare(self, arguments: Json) -> Json:
        """Rules see the path with its links resolved."""
        arguments = self.arguments.checked(arguments)
        if self.name == "write_file" and arguments["path"].endswith("/"):
            raise BadCall("`path` must name a file; its folders are made with it")
        given = re.sub("^~(?=/)", TASK_HOME, arguments["path"])
        try:
            reply, _ = await self.sandbox.file("resolve", path=posixpath.join(self.sandbox.cwd, given))
        except Refused as error:
            raise BadCall(f"the path cannot be used: {error}") from None
        path = str(reply.get("path"))
        if (
            self.name != "read_file"
            and path.startswith(f"{WORKSPACE}/")
            and path[len(WORKSPACE) + 1 :] in self.protected
        ):
            raise Forbidden("files.protect", f"the policy protects {path} from changes")
        return {**arguments, "path": path}

    async def run(self, arguments: Json) -> Result:
        with distrust():
            try:
                return Result(await self.act(**arguments))
            except Refused as error:
                return Result(f"Error: {arguments['path']}: {error}", failed=True)

    async def act(self, *_: Any, **arguments: Any) -> str:
        raise NotImplementedError


class ReadFile(FileTool):
    arguments = ReadArguments

    async def act(self, path: str, offset: int, limit: int) -> str:
        first, shown = max(offset, 1), self.bench.shown
        if is_document(path):
            _, content = await self.sandbox.file("read", path=path, line=1, size=MAX_DOCUMENT + 1)
            reply, data = page(io.BytesIO(await self.documents.text(path, content)), first, shown + PAGE_MARGIN)
        else:
            reply, data = await self.sandbox.file("read", path=path, line=first, size=shown + PAGE_MARGIN)
        if not data:
            return f"[the file has fewer than {first} lines]" if reply["size"] else "[the file is empty]"
        if b"\0" in data:
            raise Refused(f"it is not text, but {reply['size']:,} bytes of binary data")
        text = self.secrets.redact(data.decode(errors="replace"))
        room = len(text.encode()[:shown].decode(errors="ignore"))
        *lines, rest = text[:room].split("\n", limit)
        if len(lines) < limit and room == len(text) and not reply["more"]:
            return text
        if not lines:
            return f"{rest}\n[line {first} is cut here; the shell can show the rest. The next is at offset {first + 1}]"
        part, after = "\n".join(lines) + "\n", first + len(lines)
        more = len(part) < len(text) or reply["more"]
        return (
            part + f"[lines {first}-{after - 1} of a file of {reply['size']:,} bytes; go on at offset {after}]" * more
        )


class WriteFile(FileTool):
    arguments = WriteArguments

    async def act(self, path: str, content: str) -> str:
        await self.sandbox.file("write", data := content.encode(errors="replace"), path=path)
        return f"Wrote {len(data):,} bytes to {path}"


class EditFile(FileTool):
    arguments = EditArguments

    async def act(self, path: str, **edit: object) -> str:
        reply, _ = await self.sandbox.file("edit", path=path, **edit)
        return f"Edited {path}" + (f" in {reply['count']} places" if reply["count"] > 1 else "")
