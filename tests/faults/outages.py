"""What can be taken from a controller for a while: room for its state, and its database."""

import contextlib
import subprocess


class Volume:
    """A small tmpfs."""

    def __init__(self, folder):
        self.folder, self.ballast = folder, folder / "ballast"
        folder.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "faults", folder], check=True, capture_output=True)

    def begin(self, choice=0):
        """Leaves up to 60 KiB, so that the write which fails is not always the next one."""
        with self.ballast.open("ab", buffering=0) as file:
            with contextlib.suppress(OSError):
                for _ in range(64):
                    file.write(bytes(2**20))
            file.truncate(max(file.tell() - 4096 * int(16 * choice), 0))

    def end(self):
        self.ballast.unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self.folder], check=True)


class Restart:
    def __init__(self, postgres):
        self.postgres = postgres

    def begin(self, choice=0):
        self.postgres.control("stop", "-m", "immediate" if choice < 0.5 else "fast")

    def end(self):
        self.postgres.control("start")
