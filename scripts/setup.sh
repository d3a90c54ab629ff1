#!/bin/sh
# Installs what is missing, and says so: system packages, uv, and the project into .venv.
# With `test`, also what the tests need. Docker is used if it answers, and is never installed.
set -eu
cd "$(dirname "$0")/.."
testing=${1:-}

packages=""
need() { # need PACKAGE COMMAND...: the package is needed unless the command succeeds
    package=$1
    shift
    "$@" >/dev/null 2>&1 || packages="$packages $package"
}

need git command -v git
command -v uv >/dev/null || need python3-venv python3 -c "import ensurepip"
if [ "$(uname)" = Linux ]; then
    docker info >/dev/null 2>&1 && has_docker=yes || has_docker=""
    if [ -n "$has_docker" ] && command -v apt-get >/dev/null; then
        need mmdebstrap command -v mmdebstrap # makes a base image if no registry answers
    fi
    if [ -z "$has_docker" ] || [ -n "$testing" ]; then # the local backend uses the host's programs
        need bubblewrap command -v bwrap
        need python3-pip test -x /usr/bin/pip
        need python3-lxml /usr/bin/python3 -c "import lxml.etree"
        need python3-pil /usr/bin/python3 -c "import PIL.Image"
        need python3-wheel /usr/bin/python3 -c "import setuptools, wheel"
    fi
    if [ -n "$testing" ]; then
        need python3-venv /usr/bin/python3 -c "import ensurepip"
        need python3-pytest test -x /usr/bin/pytest
        need libc6-dev test -e /usr/include/stdio.h
        need chromium command -v chromium
        need ripgrep test -x /usr/bin/rg
        for program in gcc jq curl; do
            need "$program" test -x "/usr/bin/$program"
        done
    fi
fi

if [ -n "$packages" ]; then
    echo "Installing system packages:$packages"
    [ "$(id -u)" = 0 ] && as_root="" || as_root=sudo
    # shellcheck disable=SC2086
    command -v apt-get >/dev/null && { $as_root apt-get update -qq || true; } 2>/dev/null &&
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null ||
        echo "Could not install them; going on without. These are Debian's names:$packages" >&2
fi

uv=$(command -v uv || echo .tools/bin/uv)
if ! "$uv" --version >/dev/null 2>&1; then
    echo "Installing uv into .tools"
    python3 -m venv .tools
    .tools/bin/pip install --quiet --disable-pip-version-check uv
    uv=.tools/bin/uv
fi
[ -x .venv/bin/orchestrator ] || echo "Installing the project and its Python packages into .venv"
[ -n "$testing" ] && groups="" || groups="--no-dev --inexact"
# shellcheck disable=SC2086
"$uv" sync --quiet --frozen $groups
.venv/bin/python -m compileall -q orchestrator
