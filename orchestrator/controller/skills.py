"""Checks that a Run has what its skills need. A skill grants nothing."""

import re

from orchestrator.errors import InvalidInput
from orchestrator.spec.run import Tools
from orchestrator.spec.skill import SkillSpec
from orchestrator.supervisor.toolbox import COMPANIONS, CORE

# What other agents call our tools, in `allowed-tools`.
OTHER_NAMES = {
    "Bash": "shell",
    "Read": "read_file",
    "Write": "write_file",
    "Edit": "edit_file",
    "Grep": "shell",
    "Glob": "shell",
}
INTERPRETERS = {".py": "python3", ".js": "node", ".rb": "ruby"}


def lacking(skill: SkillSpec, tools: Tools, programs: list[str] | None) -> list[str]:
    """Raises for what the skill requires, and returns notes on what it merely seems to use.

    `programs` is None while the image's own list is not known yet.
    """
    names = {*tools.builtin, "finish", *(f"{wanted.server}/{name}" for wanted in tools.mcp for name in wanted.tools)}

    def has_tool(name: str) -> bool:
        return name in names or f"{name.partition('/')[0]}/*" in names

    def has_program(name: str) -> bool:
        brought = [companion for program in programs or () for companion in COMPANIONS.get(program, "").split()]
        return programs is None or "*" in programs or name in (*CORE, *programs, *brought)

    missing = [f"the tool {name}" for name in skill.requires("tools") if not has_tool(name)]
    missing += [f"the program {name}" for name in skill.requires("programs") if not has_program(name)]
    if missing:
        raise InvalidInput(f"the skill {skill.reference} needs {' and '.join(missing)}, which the Run lacks")
    allowed = re.findall(r"([\w/-]+)(?:\(([\w.+-]*)[^)]*\))?", str(skill.entry[0].get("allowed-tools") or ""))
    hinted = {name for name, _ in allowed if not has_tool(OTHER_NAMES.get(name, name))}
    hinted |= {program for name, program in allowed if name == "Bash" and program and not has_program(program)}
    hinted |= {
        needed
        for suffix, needed in INTERPRETERS.items()
        for path in skill.contents
        if path.endswith(suffix) and not has_program(needed)
    }
    if len(skill.contents) > 1 and not names & {"shell", "read_file"}:
        hinted.add("read_file")
    return [f"the skill {skill.reference} may want {', '.join(sorted(hinted))}, which the Run lacks"] * bool(hinted)
