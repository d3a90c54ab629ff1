import contextlib
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InvalidInput
from orchestrator.spec import units
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.documents import parse_documents, typed
from orchestrator.spec.globs import PathGlobs
from orchestrator.spec.load import load
from tests.support.project import manifest

HEAD = "apiVersion: orchestrator.dev/v1alpha1\nkind: Run\nmetadata: {name: a}\nspec:\n"
CLEAN = HEAD + "  task: Fix café\n  limits: {time: 90m, tokens: 200000}\n  sandbox: {memory: 512Mi, cpu: 500m}\n"


def spec_of(project, content):
    [entry] = load(project.write("run.yaml", content))
    return entry.manifest.spec


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# a comment\n---\n---\n{CLEAN}---\n# nothing\n",
        CLEAN.replace("90m", "1h30m").replace("200000", "200k").replace("512Mi", "0.5 GiB").replace("500m", "0.5"),
        CLEAN.replace("200000", "'200,000'") + "  checks:\n  inputs: ~\n",
        CLEAN.replace("{time: 90m,", "{<<: {time: 90m, tokens: 1},"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(project, content):
    assert spec_of(project, content).dump() == spec_of(project, CLEAN).dump()


def test_text_fields_keep_what_was_typed_and_json_fields_get_types(project):
    spec = spec_of(
        project,
        HEAD
        + "  script: [true]\n  sandbox: {env: {V: 1.10, N: no, Z: 007}}\n  checks: [{json: {file: a, schema: {enum: [1, '1', true, null, no]}}}]\n",
    )
    assert (spec.script, spec.sandbox.env) == (["true"], {"V": "1.10", "N": "no", "Z": "007"})
    assert spec.checks[0].json_.schema_ == {"enum": [1, "1", True, None, "no"]}


BOMB = "".join(f"  k{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            HEAD + "  task: a\n  limits:\n    tokns: 1\n",
            "run.yaml:7: spec.limits.tokns: unknown field; did you mean 'tokens'?",
        ),
        (HEAD + "  task: a\n  task: b\n", "run.yaml:6: 'task' is given twice"),
        (HEAD + "  task: a\n  script: [b]\n", "run.yaml:4: spec: give exactly one of task, script"),
        (HEAD + "\ttask: a\n", "indent with spaces"),
        (HEAD + "  script:\n  - echo a: b\n", "run.yaml:6: spec.script[0]: must be text; put it in quotes"),
        (HEAD + "  script:\n  - ! grep a b\n", "starts with ! in quotes"),
        (HEAD + "  task: a\n  outputs: [*.md]\n", "run.yaml:6"),
        (HEAD + "  task: a\n  outputs: [../x]\n", "outside /workspace"),
        (HEAD + "  task: a\n  sandbox: {memory: 512m}\n", "'512m' is not a size"),
        (HEAD + "  task: a\n  sandbox: {memory: 512}\n", "a number without a unit is bytes"),
        (HEAD + "  task: a\n  limits: {tokens: 200.000}\n", "is not a whole number"),
        (HEAD + "  task: a\n  limits: {costUSD: .inf}\n", "spec.limits.costUSD"),
        (HEAD + "  task: a\n  inputs: [{git: {url: x, commit: main}}]\n", "a branch or tag can move"),
        (HEAD + "  task: a\n  checks: [{json: {file: a, schema: {type: thing}}}]\n", "not a JSON Schema"),
        (HEAD.replace("Run", "Rnu"), "unknown kind 'Rnu'; did you mean 'Run'?"),
        (HEAD.replace("name: a", "name: ../a") + "  task: a\n", "metadata.name"),
        (CLEAN.encode("cp1252"), "run.yaml:5: invalid trailing UTF-8 octet; save the file as UTF-8"),
        ("[" * 50 + "]" * 50, "nested more than 40 levels"),
        ("[" * 100_000, "nest"),
        (HEAD + BOMB, "expands to more than"),
        ("#" * 5_000_000, "larger than 4 MiB"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_manifest_is_told_where_and_why(project, content, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        spec_of(project, content)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner),
    max_leaves=10,
)


@given(JSON)
def test_any_json_survives_yaml(value):
    [document] = parse_documents(yaml.safe_dump({"v": value}).encode(), "test")
    assert typed(document.data) == {"v": value}


@given(st.text("ab:-[]{},&*!|>'\"#?<\n \t1", max_size=40))
def test_any_text_is_read_or_refused_by_line(text):
    with contextlib.suppress(InvalidInput):
        assert all(document.position().startswith("test:") for document in parse_documents(text.encode(), "test"))


@given(st.integers(1, 10**9), st.integers(1, 2**50))
def test_units_survive_printing(milliseconds, size):
    assert units.parse_duration(units.format_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000)
    assert units.parse_size(units.format_size(size)) == size


@pytest.mark.parametrize(
    ("glob", "inside", "outside"),
    [
        ("**/.env", [".env", "a/b/.env", ".env/x"], ["a.env", ".envy"]),
        ("tests/**", ["tests", "tests/a/b"], ["src/tests/a", "tests2"]),
        ("*.{md,txt}", ["a.md", ".b.txt"], ["d/a.md"]),
        ("app/[id].tsx", ["app/[id].tsx"], ["app/x.tsx"]),
    ],
)
def test_path_globs(glob, inside, outside):
    assert [path for path in inside + outside if path in PathGlobs([glob])] == inside


def test_extends_inherits_and_adds(project):
    own = manifest("Policy", "default", extends="default", files={"withhold": ["x"]}, approvalTimeout="1m")
    shadow = manifest("Policy", "baseline", default="allow")
    policy = Catalog.of_files([project.save("p.yaml", own, shadow)]).policy("default")
    assert policy.spec.rules == Catalog().policy("default").spec.rules
    assert policy.spec.files.withhold == [*Catalog().policy("default").spec.files.withhold, "x"]
    assert (policy.spec.approval_timeout, policy.spec.default) == (60, "judge")


def test_a_cycle_of_policies_is_refused(project):
    path = project.save("p.yaml", manifest("Policy", "a", extends="b"), manifest("Policy", "b", extends="a"))
    with pytest.raises(InvalidInput, match="'a' extends itself"):
        Catalog.of_files([path]).policy("a")
