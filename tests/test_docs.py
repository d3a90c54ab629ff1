"""The manual's manifests load, and its links lead somewhere."""

import re
import textwrap
from pathlib import Path

import pytest

from orchestrator.gate.rules import Policies
from orchestrator.spec.catalog import ResolvedPolicy
from orchestrator.spec.load import load
from orchestrator.spec.policy import Policy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\w*)\n(?P<body>.*?)^ *```$", re.MULTILINE | re.DOTALL)


def manifests():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in FENCE.finditer(text):
            if block["language"] == "yaml" and "apiVersion: orchestrator.dev" in block["body"]:
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(textwrap.dedent(block["body"]), id=f"{page.name}:{line}")


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def test_the_manual_has_manifests():
    assert list(manifests())


@pytest.mark.parametrize("text", list(manifests()))
def test_a_manifest_loads_and_its_examples_hold(text, tmp_path):
    (file := tmp_path / "example.yaml").write_text(text, encoding="utf-8")
    entries = load(file)
    assert entries
    Policies([ResolvedPolicy(e.manifest.name, e.manifest.spec, [e]) for e in entries if isinstance(e.manifest, Policy)])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not re.match(r"\w+:", link) and not resolves(page, link)] == []
