"""Each public name of pystencils is in kernroof, or raises an error that says what to use."""

import dataclasses
import importlib
import pkgutil
import subprocess
import sys

import pytest

import kernroof.stencils as ps
from kernroof.stencils._pystencils_names import ALIASES, REMEDIES

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("pystencils", minversion="2")


def is_unexplained(statement, **names):
    try:
        exec(statement, names | {"import_module": importlib.import_module})
    except (AttributeError, ImportError) as error:
        return not any(remedy in str(error) for remedy in REMEDIES.values())
    except ValueError:  # It is there, but for another kind of field.
        pass
    return False


def public_names(module):
    own = [n for n, o in vars(module).items() if getattr(o, "__module__", None) == module.__name__]
    return {name for name in [*own, *getattr(module, "__all__", ())] if not name.startswith("_")}


def test_every_module_and_name_is_there_or_explained(peer):
    found = pkgutil.walk_packages(peer.__path__, "pystencils.", onerror=lambda name: None)
    statements = []
    for theirs in ["pystencils", *(module.name for module in found if "._" not in module.name)]:
        ours = theirs.replace("pystencils", "kernroof.stencils", 1)
        statements.append(f"import {ours}")
        try:
            names = public_names(importlib.import_module(theirs))
        except (ImportError, AttributeError):  # It needs waLBerla, CuPy or the like.
            continue
        statements += [f"from {ours} import {name}" for name in names]
        statements += [f"import_module({ours!r}).{name}" for name in names]
    assert len(statements) > 1000
    assert sorted(filter(is_unexplained, statements)) == []


def test_every_attribute_of_the_main_classes_is_there_or_explained(peer):
    def objects(library):
        f, g = library.fields("f, g")
        rule = library.AssignmentCollection([library.Assignment(g.center, f.center)])
        config, strategy = library.CreateKernelConfig(), library.simp.SimplificationStrategy()
        dh = library.create_data_handling((2, 2))
        dh.add_array("f")
        boundaries = importlib.import_module(f"{library.__name__}.boundaries")
        return (
            *(f, f.center, rule, library.create_kernel(rule), config, strategy, library.Target),
            *(dh, next(dh.iterate()), boundaries.BoundaryHandling(dh, "f", [(1, 0), (-1, 0)])),
        )

    unexplained = [
        f"{type(ours).__name__}.{name}"
        for ours, theirs in zip(objects(ps), objects(peer), strict=True)
        for name in dir(theirs)
        if not name.startswith("_") and is_unexplained(f"thing.{name}", thing=ours)
    ]
    assert unexplained == []


def test_every_option_is_known(peer):
    def options(config):
        for name in (field.name for field in dataclasses.fields(config)):
            yield name
            if name in ("cpu", "gpu", "openmp", "vectorize"):
                yield from (f"{name}.{inner}" for inner in options(getattr(config, name)))

    assert set(options(peer.CreateKernelConfig())) <= set(options(ps.CreateKernelConfig()))


@pytest.mark.parametrize(
    "statement, message",
    [
        ("ps.Staggering.Edge2D", "no Staggering.Edge2D. Use Staggering.D2Q5"),
        ("ps.TimeLoop.benchmark", "Use benchmark_run"),
        ("import kernroof.stencils.astnodes", "no syntax tree"),
        ("from kernroof.stencils.gpucuda.indexing import BlockIndexing", "arrays that are on"),
        ("from kernroof.stencils.typing import CastFunc", "Use tcast"),
        ("from kernroof.stencils.fd import discretize_divergence", "flux form"),
        ("from kernroof.stencils.slicing import normalise_slice", "mean 'normalize_slice'"),
        ("ps.CompiledKernel.launch_config", "kernroof chooses the blocks"),
        ("ps.Target.OPENCL", "Target.GPU"),
        ("ps.create_kernal", "Did you mean 'create_kernel'"),
    ],
)
def test_the_error_says_what_to_use(statement, message):
    with pytest.raises(AttributeError if statement[:3] == "ps." else ImportError, match=message):
        exec(statement)


def test_pystencils_paths_lead_to_the_same_objects():
    from kernroof.stencils.fd.derivative import Diff
    from kernroof.stencils.sympyextensions.integer_functions import int_div

    from kernroof.stencils.field import Field

    assert (Diff, Field, int_div) == (ps.fd.Diff, ps.Field, ps.int_div)
    for path in ALIASES:
        assert importlib.import_module(f"kernroof.stencils.{path}").__all__


def test_submodules_and_extras_are_loaded_on_first_use():
    script = "import sys, kernroof.stencils; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "kernroof.stencils.fd", "kernroof.stencils.simp"} & set(loaded)
