"""Works out which files make up a Run's programs, and copies them out of the image."""

from __future__ import annotations

import glob
import json
import os
import shutil

from .identity import MULTI_CALL, shebang

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .protocol import Message

STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DECLARED = "ORCHESTRATOR_PROGRAMS"  # An image's own list, in a variable because a pod cannot see labels.
STAGING = "/.toolbox"
COREUTILS = """[ arch b2sum base32 base64 basename basenc cat chgrp chmod chown cksum comm cp csplit cut date dd df dir
dirname du echo env expand expr factor false fmt fold groups head id install join link ln ls md5sum mkdir mkfifo mktemp
mv nice nl nohup nproc numfmt od paste pathchk pr printenv printf pwd readlink realpath rm rmdir seq sha1sum sha224sum
sha256sum sha384sum sha512sum shred shuf sleep sort split stat stdbuf stty sum sync tac tail tee test timeout touch tr
true truncate tsort tty uname unexpand uniq unlink wc whoami yes"""
CORE = f"bash sh grep egrep fgrep sed awk find xargs which diff cmp tar gzip gunzip zcat {COREUTILS}".split()
TOOLCHAIN = "cc cpp as ld ld.bfd ar ranlib nm strip objcopy objdump"
COMPANIONS = {
    "gcc": TOOLCHAIN,
    "cc": "gcc",
    "g++": "gcc c++",
    "clang": TOOLCHAIN,
    "cargo": "rustc rustdoc cc",
    "go": "gofmt",
    "git": "git-upload-pack git-receive-pack git-upload-archive",
    "npm": "node npx",
    "python": "python3",
    "python3": "python",
    "pip": "pip3",
    "pip3": "pip",
}
# Folders of further programs, each hidden unless one of its owners is permitted.
PRIVATE_FOLDERS = {
    "/usr/lib*/git-core": "git",
    "/usr/local/lib*/git-core": "git",
    "/usr/lib*/gcc": "gcc clang",
    "/usr/lib/apt": "apt apt-get",
    "/usr/lib*/openssh": "ssh",
    "/usr/lib*/sudo": "sudo",
    "/usr/lib/postgresql/*/bin": "psql postgres",
    "/usr/lib/jvm/*/bin": "java",
    "/usr/lib/llvm-*/bin": "clang",
    "/usr/lib/go*/bin": "go",
    "/usr/local/go/bin": "go",
    "/usr/lib*/docker": "docker",
    "/usr/lib/klibc/bin": "",
    "/usr/lib/initramfs-tools/bin": "",
    "/usr/games": "",
}


class Toolbox:
    def __init__(self, path: str) -> None:
        listed = [folder for folder in f"{path}:{STANDARD_PATH}".split(":") if folder.startswith("/")]
        self.folders = list(dict.fromkeys(os.path.realpath(f) for f in listed if os.path.isdir(f)))
        self.entries: dict[str, dict[str, str | None]] = {folder: {} for folder in self.folders}
        self.names: set[str] = set()

    def add(self, name: str) -> bool:
        found = [p for folder in self.folders if os.path.isfile(p := f"{folder}/{name}")]
        if name not in self.names:
            self.names.add(name)
            for path in found:
                self.add_path(path)
            for companion in COMPANIONS.get(name, "").split() if found else ():
                self.add(companion)
        return bool(found)

    def add_path(self, path: str) -> None:
        folder, name = os.path.realpath(os.path.dirname(path)), os.path.basename(path)
        if name in self.entries.get(folder, ()) or not os.path.isfile(path):
            return
        real = os.path.realpath(path)
        # A link to a multi-call program becomes the file itself, so that the program's own name stays out.
        is_link = os.path.islink(path) and os.path.basename(real) not in MULTI_CALL
        if folder in self.entries:
            self.entries[folder][name] = os.readlink(path) if is_link else None
        if is_link:
            self.add_path(os.path.join(folder, os.readlink(path)))
        elif interpreter := shebang(path):
            self.add_path(interpreter[0])
            if os.path.basename(interpreter[0]) == "env" and interpreter[1:]:
                self.add(next((word for word in interpreter[1].split() if not word.startswith("-")), ""))

    def add_links(self) -> None:
        files = {f"{folder}/{name}" for folder, names in self.entries.items() for name in names if not names[name]}
        for folder in self.folders:
            for entry in os.scandir(folder):
                if entry.is_symlink() and os.path.realpath(entry.path) in files:
                    self.add_path(entry.path)

    def masks(self) -> list[str]:
        present = {name for names in self.entries.values() for name in names}
        hidden = [pattern for pattern, owners in PRIVATE_FOLDERS.items() if not present & set(owners.split())]
        found = {os.path.realpath(path) for pattern in hidden for path in glob.glob(pattern) if os.path.isdir(path)}
        return sorted((found - set(self.folders)) | {folder for folder in self.folders if not self.entries[folder]})


def plan(programs: list[str], path: str) -> Message:
    """`folders` maps each program folder to its entries: a link's target, or None for a file."""
    toolbox = Toolbox(path)
    missing = [name for name in [*CORE, *programs] if not toolbox.add(name) and name in programs]
    toolbox.add_links()
    for entries in toolbox.entries.values():
        if "python3" in entries:
            entries.setdefault("python", "python3")  # Models type it, and many systems lack it.
    folders = {folder: entries for folder, entries in toolbox.entries.items() if entries}
    return {"folders": folders, "masks": toolbox.masks(), "missing": missing}


def fill(folders: dict[str, dict[str, str | None]]) -> None:
    for index, (folder, entries) in enumerate(folders.items()):
        copies: dict[int, str] = {}
        os.makedirs(f"{STAGING}/{index}", exist_ok=True)
        for name, target in entries.items():
            source, staged = f"{folder}/{name}", f"{STAGING}/{index}/{name}"
            if target:
                os.symlink(target, staged)
            elif (inode := os.stat(source).st_ino) in copies:
                os.link(copies[inode], staged)
            else:
                copies[inode] = shutil.copyfile(source, staged)
                os.chmod(staged, 0o755)


def stage(command: str, programs: list[str]) -> None:
    declared = os.environ.get(DECLARED, "").split()
    found = plan(declared if programs == ["--declared"] else programs, os.environ.get("PATH", ""))
    if command == "fill":
        fill(found["folders"])
    else:
        print(json.dumps({**found, "folders": list(found["folders"]), "env": dict(os.environ)}))
