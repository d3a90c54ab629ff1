"""Debian's PostgreSQL, with a data folder and a port of its own."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile

INSTALLED = glob.glob("/usr/lib/postgresql/*/bin")


class Postgres:
    def __init__(self, host="127.0.0.1"):
        self.programs = max(INSTALLED)
        self.folder, password = tempfile.mkdtemp(), secrets.token_hex(8)
        self.user = {"user": "postgres", "cwd": "/"} if os.getuid() == 0 else {}
        if self.user:
            shutil.chown(self.folder, "postgres")
        with socket.create_server((host, 0)) as placeholder:
            port = placeholder.getsockname()[1]
        self.call("initdb", "-D", self.folder, "-U", "postgres", "--no-sync")
        with open(f"{self.folder}/postgresql.conf", "a") as settings, open(f"{self.folder}/pg_hba.conf", "a") as access:
            settings.write(f"listen_addresses = '{host}'\nport = {port}\nunix_socket_directories = '{self.folder}'\n")
            access.write("host all all all scram-sha-256\n")
        self.control("start")
        self.call(
            "psql",
            "-h",
            self.folder,
            "-p",
            str(port),
            "-U",
            "postgres",
            "-c",
            f"ALTER USER postgres PASSWORD '{password}'",
        )
        self.url = f"postgresql://postgres:{password}@{host}:{port}/postgres"

    def call(self, program, *arguments):
        subprocess.run([f"{self.programs}/{program}", *arguments], check=True, stdout=subprocess.DEVNULL, **self.user)

    def control(self, *action):
        self.call("pg_ctl", "-D", self.folder, "-l", f"{self.folder}/log", "-w", *action)

    def close(self):
        self.control("stop", "-m", "immediate")
        shutil.rmtree(self.folder)
