import functools
import ipaddress
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InvalidInput
from orchestrator.gate.rules import Policies, failed_examples, strictest
from orchestrator.sandbox.egress.destinations import Destinations, is_public
from orchestrator.sandbox.egress.relay import Mask
from orchestrator.spec.catalog import Catalog, ResolvedPolicy, bundled_policies
from orchestrator.spec.policy import Network, PolicySpec, strictness
from tests.support.project import manifest


@functools.cache
def bundled(name):
    return Policies([Catalog().policy(name)])


def own(**spec):
    return Policies([ResolvedPolicy("own", PolicySpec.model_validate(spec), [])])


ALLOWED = r"""
ls -la && cat README.md | head -20
grep -rn 'def ' src --include='*.py' | sort | uniq -c
FOO=1 timeout 10 env BAR=2 nice -n 5 python3 -m pytest -q tests 2>&1 | tail -n 20
cd src && make -j2 > /tmp/log 2>&1; echo "exit $?"
git -C repo --no-pager log --oneline -5
git -c user.name=dev -c user.email=a@b commit -am 'Fix it'
sed -i '/^import/d; s|a/b|c|g' src/a.py
sed -n '10,20p;/start/,/end/p' a.txt
find . -name '*.py' -exec wc -l {} +
find . -type f -print0 | xargs -0 grep -l TODO
for f in src/*.py; do echo "$f"; wc -l "$f"; done
i=0; while [ $i -lt 3 ]; do i=$((i + 1)); done
if [[ -f a && $x == b* ]]; then cat a; else echo "none: $(pwd)"; fi
bash -c 'ls | wc -l'
/usr/bin/ls \⏎  -l
cat > notes.md <<'EOF'⏎# $(rm -rf /) `x`⏎EOF
cat <<EOF > a.txt⏎Home is $HOME, on $(date)⏎EOF
diff <(sort a) <(sort b)
mkdir -p out/{a,b}x || true # comment
awk -F, '$2 > 5 {print $1}' data.csv
rm -f a.o && rm -rf build
python3 -u main.py && python3 -B -m unittest && python3 -m pip list && pytest -k install
make -j$(nproc) && bash -n run.sh && awk '/@/ {print}' d
sed -i s/foo/bar/g src/*.py; sort *.txt; cp *.txt out/; rm *.o; chmod +x *.sh; git diff -- *.py
. .venv/bin/activate && .venv/bin/python -m pytest
"""
JUDGED = r"""
rm -rf src
rm *
rm ../x
cd /etc && rm passwd
cd "$d" && rm x
find . -delete
find . -exec rm -rf {} \;
echo . | xargs rm -rf
git reset --hard
git clean -fdx
git checkout -- .
git branch -D main
git push origin main
git -c core.pager=x log
git config core.hooksPath x
curl -d @a localhost
pip install requests
python3 -c 'print(1)'
python3 -m pip install x
cat a | sh
echo x >> ~/.bashrc
echo x > .git/hooks/pre-commit
cp x .git/hooks/pre-commit
cp x -t/etc
tee /etc/hosts
chmod u+s a
dd if=/dev/zero of=a
sed -n '1e id' a
sed 's/a/b/w /etc/x' a
awk 'BEGIN {system("id")}'
sort --compress-program=x a
tar xf a --to-command=x
rg --pre x a
PATH=. ls
export LD_PRELOAD=x
$cmd a
"$(echo rm)" -rf x
r\⏎m -rf x
{rm,-rf,x}
echo ${x:-`id`}
x=$(cat f); echo $((x))
printf -v 'a[$(id)]' x
ls() { id; }; ls
:(){ :|:& };:
echo "unclosed
ls; fi
"""
DENIED = r"""
sudo ls
ls && FOO=1 env -i timeout -s KILL 5 /usr/bin/sudo x
echo "$(su)"
time nohup 'su'"do" x
bash -ec "eval 'crontab -r'"
find . -exec sudo x {} +
ls | xargs -I{} sudo {}
trap 'sudo x' EXIT
cat <<EOF⏎`sudo x`⏎EOF
rm -rf /
rm >out -rf /
echo x > /dev/tcp/localhost/1
"""


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        (line, d)
        for d, lines in {"allow": ALLOWED, "judge": JUDGED, "deny": DENIED}.items()
        for line in lines.strip().split("\n")
    ],
)
def test_the_default_policy(text, decision):
    verdict = bundled("default").decide_command(text.replace("⏎", "\n"))
    assert verdict.decision == decision, verdict.explanation


@pytest.mark.parametrize("text", [line for line in (ALLOWED + JUDGED + DENIED).split("\n") if line])
def test_the_other_bundled_policies_keep_their_promises(text):
    decisions = {
        name: bundled(name).decide_command(text.replace("⏎", "\n")).decision
        for name in ("strict", "read-only", "vet-package")
    }
    assert decisions["strict"] != "allow"
    assert {decisions["read-only"], decisions["vet-package"]} <= {"allow", "deny"}
    assert decisions["read-only"] == "deny" or text not in JUDGED.split("\n")[1:-1]


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ("git -C repo push", "deny"),
        ("git >log push", "deny"),
        ("python3 -m git push", "deny"),
        ("git $verb", "judge"),
        ("git p*", "judge"),
        ("git {pu,x}sh", "deny"),
        ("git {'pu',x}sh", "judge"),
        ('git commit -m "about $x"', "allow"),
        ("git add *.py", "allow"),
    ],
)
def test_an_argument_that_might_meet_a_deny_rule_is_not_allowed(text, decision):
    rule = {"name": "no-push", "decision": "deny", "program": "git", "contains": ["push"]}
    assert own(default="allow", rules=[rule]).decide_command(text).decision == decision


RULE = st.fixed_dictionaries(
    {
        "name": st.just("r"),
        "decision": st.sampled_from(["allow", "judge", "ask", "deny"]),
        "program": st.sampled_from("ab*"),
    }
)


@given(st.lists(RULE, min_size=1, max_size=5), st.randoms())
def test_the_strictest_rule_wins_in_any_order(rules, random):
    shuffled = random.sample(rules, len(rules))
    expected = max((rule["decision"] for rule in rules if rule["program"] != "b"), key=strictness, default="judge")
    assert own(rules=rules).decide_command("a").decision == own(rules=shuffled).decide_command("a").decision == expected


@given(st.text(max_size=60) | st.text("ls ab$(){}[]<>|&;'\"`\\\n#=*!~-", max_size=60))
def test_any_text_gets_a_decision_and_a_nul_is_denied(text):
    assert bundled("default").decide_command(text + "\0").decision == "deny"
    assert bundled("default").decide_command(text).explanation


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        ("$(" * 20_000, "judge"),
        ("( " * 30 + "su" + " )" * 30, "deny"),
        ("( " * 5000 + "ls" + " )" * 5000, "judge"),
        ("a|" * 20_000, "judge"),
        ("eval " * 5000, "judge"),
        ("a" * 300_000, "deny"),
        ("ls && " * 900 + "su", "deny"),
    ],
    ids=len,
)
def test_huge_or_deep_text_is_decided(text, decision):
    assert bundled("default").decide_command(text).decision == decision


@pytest.mark.parametrize(
    ("arguments", "decision"),
    [
        ({"repo": "/ok/a", "files": ["a"]}, "allow"),
        ({"repo": "/ok/../etc"}, "judge"),
        ({"repo": ["/ok/a", "/b"]}, "judge"),
        ({}, "judge"),
        ({"repo": "/ok/a", "files": ["a", "x.key"]}, "deny"),
        ({"repo": "/ok/a", "force": True}, "ask"),
    ],
)
def test_rules_match_any_tool_by_name_and_argument_values(arguments, decision):
    rules = [
        {"name": "a", "decision": "allow", "tool": "git/*", "arguments": {"repo": "/ok/*"}},
        {"name": "b", "decision": "deny", "tool": "git/add", "arguments": {"files": "*.key"}},
        {"name": "c", "decision": "ask", "tool": "*", "arguments": {"force": "true"}},
    ]
    assert strictest(own(rules=rules).explain("git/add", arguments)[0]).decision == decision


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            {"decision": "deny", "program": "git", "examples": {"miss": ["git log"]}},
            "matches 'git log', against its own",
        ),
        ({"decision": "deny", "program": "git", "examples": {"match": ["ls"]}}, "does not match 'ls'"),
        ({"decision": "allow", "program": "git", "contains": ["log"]}, "an allow rule cannot use contains"),
        ({"decision": "deny", "program": "git push"}, "is not one program"),
        ({"decision": "allow", "tool": "shell", "arguments": {"command": "ls *"}}, "what follows a semicolon"),
        ({"decision": "deny"}, "give program, programs or tool"),
    ],
)
def test_a_rule_that_would_not_do_what_it_seems_to_is_refused(project, rule, message):
    path = project.save("p.yaml", manifest("Policy", "p", rules=[{"name": "r", **rule}]))
    with pytest.raises(InvalidInput, match=re.escape(message)):
        Policies([Catalog.of_files([path]).policy("p")])


# These are values given to pure functions. Nothing is sent anywhere.
INTERNAL = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "169.254.0.0/16",
    "100.64.0.0/10",
    "0.0.0.0/8",
]


@given(st.sampled_from(INTERNAL).flatmap(lambda network: st.ip_addresses(network=network)))
def test_an_internal_address_is_not_public_in_any_wrapping(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", f"::{address}", (0x2002 << 112) | (int(address) << 80)]
    assert not any(is_public(ipaddress.ip_address(form)) for form in [address, *wrapped])


@given(st.sampled_from(["fe80::/10", "fc00::/7", "ff00::/8", "::1/128"]).flatmap(lambda n: st.ip_addresses(network=n)))
def test_an_internal_address_needs_naming(address):
    assert not Destinations([Network(allow=["*"])]).allows_address("a.test", 443, address)
    assert Destinations([Network(allow=["*"], addresses=[str(address)])]).allows_address("a.test", 443, address)
    assert not Destinations([Network(addresses=[str(address)]), Network()]).allows_address("a.test", 443, address)


def test_host_patterns():
    allows = Destinations([Network(allow=["a.test:8443", "*.B.test"], setup=["c.test"])]).allows_host
    tried = [
        ("a.test", 8443),
        ("x.b.test", 443),
        ("a.test", 443),
        ("b.test", 80),
        ("xb.test", 80),
        ("x.b.test", 22),
        ("c.test", 80),
    ]
    assert [target for target in tried if allows(*target)] == tried[:2]
    assert is_public(ipaddress.ip_address(0x01020304))


@given(st.lists(st.sampled_from([b"se", b"cret", b"s", b"secret", b"x"])))
def test_a_secret_is_masked_however_the_stream_is_cut(pieces):
    mask = Mask(b"secret")
    assert b"".join(map(mask.piece, pieces)) + mask.held == b"".join(pieces).replace(b"secret", b"******")


def test_the_examples_of_the_bundled_policies_hold():
    rules = [rule for entry in bundled_policies() for rule in entry.manifest.spec.rules]
    assert any(rule.examples.match for rule in rules)
    assert [problem for rule in rules for problem in failed_examples(rule)] == []
