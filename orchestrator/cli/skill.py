"""Commands about skills."""

import re
from pathlib import Path

import yaml
from cyclopts import App

from orchestrator.cli.common import AsJson, print_json, print_table, say, warn
from orchestrator.errors import InvalidInput
from orchestrator.spec.catalog import Catalog
from orchestrator.spec.load import Sourced, load_skill
from orchestrator.spec.skill import ENTRY, UNVERSIONED, Skill
from orchestrator.text import one_line

app = App(name="skill", help="List, check and pack skills.")
FIELDS = {"name", "description", "license", "compatibility", "metadata", "allowed-tools"}


def resolve(reference: str) -> Sourced[Skill]:
    path = Path(reference.removesuffix(ENTRY) or ".")
    return load_skill(path) if "/" in reference or (path / ENTRY).is_file() else Catalog().skill(reference)


@app.command(name="list")
def list_skills(*folders: Path, as_json: AsJson = False) -> None:
    """List the skills in ./skills or the folders given, then the user's, then the bundled ones."""
    catalog, rows = Catalog(), []
    found = catalog.visible(Skill)
    given = [entry.parent for root in folders or [Path("skills")] for entry in sorted(root.glob(f"*/{ENTRY}"))]
    for folder in dict.fromkeys(path.resolve() for path in (*given, *catalog.skill_folders())):
        try:
            found.append(load_skill(folder))
        except InvalidInput as error:
            warn(error.message)
    for entry in found:
        skill = entry.manifest.spec
        description = skill.entry[0]["description"]
        rows.append([skill.reference, skill.digest[:19], one_line(description, 80)])
        if as_json:
            print_json(
                {
                    "name": skill.name,
                    "version": skill.version,
                    "digest": skill.digest,
                    "description": description,
                    "source": entry.source,
                }
            )
    if not as_json:
        print_table(["SKILL", "DIGEST", "DESCRIPTION"], rows)


@app.command
def check(skill: str, /, *, as_json: AsJson = False) -> None:
    """Check a skill, given as a folder or as NAME@VERSION, against the Agent Skills format."""
    spec = (entry := resolve(skill)).manifest.spec
    front, body = spec.entry
    linked = set(re.findall(r"\b(?:scripts|references|assets)/[-\w./]*\.\w+", body))
    is_folder = Path(entry.source).is_dir()
    remarks = {
        "it has no metadata.version, so it counts as 0.0.0": spec.version == UNVERSIONED,
        f"its folder must be named {spec.name} to be found": is_folder
        and Path(entry.source).resolve().name != spec.name,
        f"the format has no field {', '.join(sorted(front.keys() - FIELDS))}": front.keys() - FIELDS,
        "its description is longer than 1,024 characters": len(front["description"]) > 1024,
        "its instructions, which are sent at every step, are longer than 500 lines": body.count("\n") > 500,
        f"it mentions files that it lacks: {', '.join(sorted(linked - spec.contents.keys()))}": linked
        - spec.contents.keys(),
    }
    warnings = [text for text, applies in remarks.items() if applies]
    needs = [*spec.requires("tools"), *spec.requires("programs")]
    if as_json:
        return print_json({"skill": spec.reference, "digest": spec.digest, "requires": needs, "warnings": warnings})
    for warning in warnings:
        warn(f"{spec.reference}: {warning}")
    return say(f"{spec.reference} is usable: {spec.digest}" + f"; it needs {', '.join(needs)}" * bool(needs))


@app.command
def pack(skill: str, /, *, as_json: AsJson = False) -> None:
    """Print a skill as a Skill manifest, which has the same digest."""

    class Dumper(yaml.SafeDumper):
        """Writes text of several lines as a block."""

    Dumper.add_representer(
        str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
    )
    manifest = resolve(skill).manifest.dump(exclude_defaults=True)
    print_json(manifest) if as_json else print(yaml.dump(manifest, Dumper=Dumper, sort_keys=False), end="")
