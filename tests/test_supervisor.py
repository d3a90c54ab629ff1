import ast
import subprocess
import sys

from orchestrator.sandbox.backend import supervisor_sources
from tests.support.project import ROOT


def test_it_has_no_assignment_in_an_index_which_python_3_9_refuses_and_the_linter_lets_pass():
    nodes = [
        node for source in supervisor_sources().values() for node in ast.walk(ast.parse(source, feature_version=(3, 9)))
    ]
    assert [ast.unparse(n) for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.slice, ast.NamedExpr)] == []


def test_a_module_that_was_put_off_loads_when_it_is_needed_after_all():
    program = (
        "from supervisor.lean import spare_imports; spare_imports(); import supervisor.server, subprocess, sys\n"
        "before, known = type(sys.modules['subprocess']).__name__, (subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL)\n"
        "print(before, subprocess.check_output(['echo', 'a']), end=' ')\n"
        "import subprocess as real; print(type(real).__name__, known == (real.PIPE, real.STDOUT, real.DEVNULL))"
    )
    isolated = f"import sys; sys.path.append({str(ROOT / 'orchestrator')!r})\n{program}"
    assert (
        subprocess.check_output([sys.executable, "-IS", "-c", isolated], text=True) == "Deferred b'a\\n' module True\n"
    )
