"""Manifests, policies and skills as people save them, and the limits on each kind of input."""

import json
import os
import re
import unicodedata

import pytest

from orchestrator.errors import InvalidInput
from orchestrator.gate.rules import Policies
from orchestrator.spec import skill
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.load import load
from orchestrator.spec.run import Run
from tests.support.project import manifest

HEAD = "apiVersion: orchestrator.dev/v1alpha1\nkind: {}\nmetadata:\n  name: own\nspec:\n"
FILES = {
    "Run": """\
  script:
    - |
      cat <<END > "größe 1.txt"
      日本語
      END
  outputs: ["größe 1.txt"]
  limits: {time: 5400, tokens: 200000}
  sandbox: {memory: 536870912}
""",
    "Policy": """\
  default: allow
  approvalTimeout: 5400
  rules:
    - name: keine Entwürfe
      decision: deny
      program: cat
      contains: ["Entwürfe 2024/*"]
      reason: >
        Nicht
        erlaubt.
  files: {withhold: [geheim], protect: [geheim]}
  network: {maxBytes: 536870912}
  caps: {limits: {tokens: 200000}}
""",
    "Model": """\
  model: m
  timeout: 5400
  contextWindow: 200000
  parameters: {stop: ["終わり"], temperature: 0.5}
""",
}
ENTRY = """\
---
name: notes
description: >
  Für Notizen,
  auch 日本語.
metadata:
  version: 1.10
---
# Notes

Read "Über uns/a b.md".
"""
WAYS_TO_SAVE = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last newline": lambda text: text.rstrip("\n"),
    "blank lines around": lambda text: f"\n\n{text}\n\n",
    "comments": lambda text: text.replace("\nmetadata:", "\n# Größe: 1\nmetadata:  # 日本語"),
    "trailing spaces": lambda text: re.sub("(?m)^(metadata:|spec:|---)$", r"\1  ", text),
}
WAYS_TO_SAVE_YAML = {
    **WAYS_TO_SAVE,
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": lambda text: f"%YAML 1.1\n---\n# nothing\n---\n{text}...\n---\n",
    "anchors": lambda text: text.replace("[geheim], protect: [geheim]", "&g [geheim], protect: *g").replace(
        "{time: 5400,", "{<<: &short {time: 5400, tokens: 1},"
    ),
    "units": lambda text: text.replace("5400", "1h30m").replace("200000", "200k").replace("536870912", "512Mi"),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE_YAML)
@pytest.mark.parametrize("kind", FILES)
def test_a_manifest_means_the_same_however_it_is_saved(project, kind, way):
    text = HEAD.format(kind) + FILES[kind]
    [clean], [saved] = (
        load(project.write("a.yaml", text)),
        load(project.write("ü b/c d.yml", WAYS_TO_SAVE_YAML[way](text))),
    )
    assert saved.manifest.dump() == clean.manifest.dump()


def test_the_clean_manifests_mean_what_they_say(project):
    catalog = Catalog.of_files([project.write(f"{kind}.yaml", HEAD.format(kind) + FILES[kind]) for kind in FILES])
    run, policy = catalog.find(Run, "own").manifest.spec, catalog.policy("own")
    assert run.script == ['cat <<END > "größe 1.txt"\n日本語\nEND\n']
    assert (run.limits.time, run.limits.tokens, run.sandbox.memory) == (90 * 60, 200_000, 512 * 2**20)
    verdict = Policies([policy]).decide_command("cat 'Entwürfe 2024/a'")
    assert (verdict.decision, verdict.reason) == ("deny", "Nicht erlaubt.\n")
    assert catalog.model("own").manifest.spec.parameters == {"stop": ["終わり"], "temperature": 0.5}


def test_files_joined_with_cat_may_each_have_a_byte_order_mark(project):
    texts = [HEAD.format(kind) + FILES[kind] for kind in FILES]
    clean, joined = ("---\n".join(mark + text for text in texts) for mark in ("", "\ufeff"))
    assert [e.manifest for e in load(project.write("a.yaml", joined))] == [
        e.manifest for e in load(project.write("a.yaml", clean))
    ]


def skill_of(project, entry, folder="skills/notes"):
    project.write(f"{folder}/Über uns/a b.md", "Hallo.")
    [found] = load(project.write(f"{folder}/SKILL.md", entry).parent)
    return found.manifest.spec


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_a_skill_means_the_same_however_it_is_saved(project, way):
    saved = skill_of(project, WAYS_TO_SAVE[way](ENTRY), "meine Fähigkeiten/notes")
    assert (saved.reference, saved.entry) == ("notes@1.10", skill_of(project, ENTRY).entry)
    assert saved.entry[0]["description"] == "Für Notizen, auch 日本語.\n"
    assert list(saved.contents) == ["SKILL.md", "Über uns/a b.md"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (ENTRY.encode("utf-16"), "SKILL.md: not UTF-8 text"),
        (ENTRY.replace("日本語", "").encode("cp1252"), "SKILL.md: not UTF-8 text"),
        ("", "must start with YAML front matter"),
        ("---\n---\n", "front matter"),
        (ENTRY.replace("name: notes", "name: Notizen für mich"), "lower-case letters and digits"),
        ("\n\n---\nname: notes\ndescription: Use when: asked\n---\n", "SKILL.md:5: not valid YAML"),
        ("---\nname: notes\ndescription: Use when: asked\n---\n", "put text that holds ': ' in quotes"),
        (ENTRY.replace("1.10", "[" * 50 + "]" * 50), "nested more than 40 levels"),
    ],
    ids=lambda value: repr(value[-25:]),
)
def test_a_bad_skill_is_told_why(project, entry, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        skill_of(project, entry)


def test_a_skills_file_with_a_name_that_is_not_text_is_named(project):
    project.write(os.fsdecode(b"skills/notes/caf\xe9.md"), "")
    with pytest.raises(InvalidInput, match=r"caf.*\.md.* name is not UTF-8"):
        skill_of(project, ENTRY)


def test_a_no_break_space_is_named_though_it_shows_only_on_the_next_line(project):
    with pytest.raises(InvalidInput, match=r"a.yaml:2: .*; the line before holds a no-break space$"):
        load(project.write("a.yaml", HEAD.format("Run").replace(" ", "\xa0", 1)))


def test_a_name_that_is_not_ascii_is_told_what_a_name_is(project):
    with pytest.raises(InvalidInput, match=r"a.yaml:4: metadata.name: 'größe' must be at most 63 lower-case"):
        load(project.write("a.yaml", HEAD.format("Run").replace("own", "größe") + FILES["Run"]))


def test_a_run_saved_on_windows_in_a_folder_with_spaces_runs(project):
    project.write("Meine Aufträge/Daten 1/é.txt", "é")
    skill_of(project, WAYS_TO_SAVE["BOM and CRLF"](ENTRY), "Meine Aufträge/skills/notes")
    more = "  policy: own\n  skills: [notes@1.10]\n  inputs: [{from: Daten 1, to: ein gang/}]\n"
    line = '    - cat "ein gang/é.txt" "/skills/notes/Über uns/a b.md" >> "größe 1.txt"\n  outputs'
    text = HEAD.format("Run") + FILES["Run"].replace("  outputs", line) + more
    text += "---\n" + HEAD.format("Policy") + FILES["Policy"]
    path = project.write("Meine Aufträge/ein Lauf.yaml", WAYS_TO_SAVE["BOM and CRLF"](text))
    project.cli("run", path, "--out", "Ergebnisse ü")
    assert project.outcome("own").text("outputs/größe 1.txt") == "日本語\néHallo."


@pytest.mark.parametrize(("in_policy", "on_disk"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_path_is_withheld_however_its_accents_are_encoded(project, in_policy, on_disk):
    """macOS often stores an accent apart from its letter, and a keyboard types them as one."""
    for name in ("Schlüssel/a", "Verträge ü/b", "kept"):
        project.write(unicodedata.normalize(on_disk, f"in/{name}"), "")
    withheld = [unicodedata.normalize(in_policy, glob) for glob in ("**/Schlüssel", "Verträge ?")]
    run = project.script(
        "find -type f", inputs=[{"from": "in"}], policy={"default": "allow", "files": {"withhold": withheld}}
    )
    assert run.outputs == ["./kept\n"]


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.truncate(size)


@pytest.mark.parametrize("name", ["SKILL.md", "assets/large"])
def test_a_skill_is_refused_by_its_size_before_it_is_read(project, name):
    folder = project.write("notes/SKILL.md", ENTRY).parent
    with (folder / "SKILL.md").open("ab") as file:
        file.write(b"\xff" * (name == "SKILL.md"))  # Reading it would give another message.
    sparse(folder / name, skill.MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match="a skill has at most 500 files and 16 MiB"):
        load(folder)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"{number}" for number in range(500)], "at most 500 files"),
        ([f"{number}/.keep" for number in range(501)], "at most 500 folders"),
        (["a/" * 41 + "a"], "nested at most 40 deep"),
    ],
    ids=["files", "folders", "depth"],
)
def test_a_skill_has_limits_of_number_and_depth(project, names, message):
    for name in names:
        project.write(f"skills/notes/{name}", "")
    with pytest.raises(InvalidInput, match=message):
        skill_of(project, ENTRY)


@pytest.mark.parametrize(
    ("glob", "message"),
    [("{a,b}" * 10, "more than 1000 alternatives"), ("{a,b}" * 9 + "c" * 200, "more than 65,536 characters")],
    ids=["alternatives", "length"],
)
@pytest.mark.parametrize("place", ["rule", "withhold", "outputs", "check"])
def test_a_glob_has_limits_wherever_it_stands(project, place, glob, message):
    document = {
        "rule": manifest("Policy", "p", rules=[{"name": "r", "decision": "deny", "program": glob}]),
        "withhold": manifest("Policy", "p", files={"withhold": [glob]}),
        "outputs": manifest("Run", "r", task="a", outputs=[glob]),
        "check": manifest("Run", "r", task="a", checks=[{"file": glob}]),
    }[place]
    with pytest.raises(InvalidInput, match=message):
        load(project.save("a.yaml", document))


@pytest.mark.parametrize("amount", ["9" * 5000, "1h" * 5000, "1e99", "-1", "0"], ids=lambda text: text[:6])
@pytest.mark.parametrize("field", ["time", "tokens", "commandOutput"])
def test_an_amount_out_of_range_is_refused_in_a_short_message(project, field, amount):
    with pytest.raises(InvalidInput, match=f"spec.limits.{field}") as refusal:
        load(project.save("a.yaml", manifest("Run", "r", task="a", limits={field: amount})))
    assert len(refusal.value.message) < 500


def test_a_chain_of_policies_has_a_limit(project):
    chain = [manifest("Policy", f"p{n}", extends=f"p{n + 1}") for n in range(40)]
    catalog = Catalog.of_files([project.save("a.yaml", *chain, manifest("Policy", "p40", default="deny"))])
    assert catalog.policy("p21").spec.default == "deny"
    with pytest.raises(InvalidInput, match="more than 20 policies"):
        catalog.policy("p0")


def test_a_text_file_that_a_manifest_names_has_a_limit(project):
    sparse(project.folder / "replay.jsonl", 64 * 2**20 + 1)
    project.model_spec = {"replay": {"file": "replay.jsonl"}}
    assert "replay.jsonl: larger than 64 MiB" in project.run().status.message


@pytest.mark.parametrize("kind", ["Policy", "Run"])
def test_globs_that_are_each_within_bounds_are_bounded_together(tmp_path, kind):
    globs = [f"{number}" + "{0,1,2,3,4,5,6,7,8,9}" * 3 for number in range(5000)]
    spec = {"files": {"protect": globs}} if kind == "Policy" else {"task": "a", "outputs": globs}
    (path := tmp_path / "many.yaml").write_text(json.dumps(manifest(kind, "many", **spec)))
    with pytest.raises(InvalidInput, match="characters together"):
        load(path)
