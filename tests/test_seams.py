"""Whatever our own policies and front ends use, anyone else's may use too, and can look up in the manual."""

import ast
import dataclasses
import importlib
import re
from pathlib import Path

import pytest

import durable
import harness

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "resolvers": (),
    "durable": (),
    "prompt": ("resolvers", "durable"),
    "harness": ("resolvers", "durable", "prompt"),
}
# The parts of `harness` that a third party could have written. Each is as separate as a package of its own.
ADD_ONS = ("cli", "gates", "memory", "policies", "server", "temporal", "testing", "tools", "viewer", "workflow")
SOURCES = sorted(path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py"))
TESTS = sorted((ROOT / "tests").rglob("*.py"))
MANUAL = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
API = (ROOT / "docs/reference/api.md").read_text("utf-8")
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")]


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def unit_of(module):
    """The package or add-on within which modules may share what they like."""
    package, part, *_ = [*module.split("."), ""]
    return f"{package}.{part}" if package == "harness" and part in ADD_ONS else package


def code_in(path):
    """A module's source, or all the Python on a page, whether or not the tests run it."""
    text = path.read_text("utf-8")
    if path.suffix == ".py":
        return text
    return "\n".join(re.findall(r"^```(?:py|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


def code_spans_in(page):
    return " ".join(re.findall(r"`[^`\n]+`", page))


def imports_in(path):
    """Each (module, name) of ours, wherever in the file it is imported. The name is None for `import module`."""
    for node in ast.walk(ast.parse(code_in(path))):
        if isinstance(node, ast.ImportFrom):
            found = [(node.module, alias.name) for alias in node.names]
        elif isinstance(node, ast.Import):
            found = [(alias.name, None) for alias in node.names]
        else:
            continue
        yield from (item for item in found if item[0].partition(".")[0] in MAY_IMPORT)


def exports_of(module):
    return getattr(importlib.import_module(module), "__all__", ())


def is_public(module, name):
    if name is None:
        return bool(exports_of(module))
    if name in exports_of(module):
        return True
    is_a_module = any(module_of(path) == f"{module}.{name}" for path in SOURCES)
    return is_a_module and bool(exports_of(f"{module}.{name}"))


def test_a_package_or_add_on_imports_only_what_another_exports():
    private = [
        f"{module_of(path)} imports {name} from {module}"
        for path in SOURCES
        for module, name in imports_in(path)
        if unit_of(module) != unit_of(module_of(path)) and not is_public(module, name)
    ]
    assert private == []


def test_the_tests_import_only_what_is_exported():
    private = {
        f"{module_of(path)} imports {name} from {module}"
        for path in TESTS
        for module, name in imports_in(path)
        if not is_public(module, name)
    }
    # One test holds the manual's table of places against the code's, so that neither has a row too many.
    assert private == {
        f"tests.resolvers.test_manual imports {name} from resolvers.products" for name in ("KEPT", "PLUGIN_PARTS")
    }


def patches_in(path):
    """The dotted name of each thing that a test replaces, as it is written there."""
    for node in ast.walk(ast.parse(code_in(path))):
        if isinstance(node, ast.Call) and re.search(r"\.(set|del)attr$|\bpatch(\.object)?$", ast.unparse(node.func)):
            yield ".".join(ast.unparse(part).strip("'") for part in node.args[:2])


def test_the_tests_patch_no_module_or_class_of_ours_and_nothing_private():
    for path in TESTS:
        ours = {*MAY_IMPORT, *(name for _, name in imports_in(path))}
        assert [name for name in patches_in(path) if name.partition(".")[0] in ours or "._" in name] == [], path


def test_imports_for_type_checkers_follow_the_arrows_too():
    for path in SOURCES:
        package = path.relative_to(ROOT).parts[0]
        imported = {module.partition(".")[0] for module, _ in imports_in(path)}
        assert imported <= {package, *MAY_IMPORT[package]}, path


def test_the_reference_lists_every_exported_name():
    listed = set(re.findall(r"\w+", API))
    modules = [module_of(path) for path in SOURCES if path.name != "__main__.py"]
    assert {f"{module}.{name}" for module in modules for name in exports_of(module) if name not in listed} == set()


def is_in_the_reference(module, name):
    """The name must be there, and so must its module, unless the package itself exports the name."""
    words = set(re.findall(r"\w+", API))
    dotted = {*re.findall(r"[\w.]+", code_spans_in(API)), *MAY_IMPORT}
    if name is None:
        return module in dotted
    if f"{module}.{name}" in dotted:
        return True
    return name in words and (module in dotted or name in exports_of(module.partition(".")[0]))


def test_the_reference_lists_every_name_that_a_page_imports():
    taught = {item for page in PAGES for item in imports_in(page)}
    assert {("harness", "Harness"), ("durable.stores.postgres", "PostgresStore")} <= taught  # A `py` block counts.
    assert [item for item in taught if not is_in_the_reference(*item)] == []


def public_members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in MAY_IMPORT]
    members = {name for base in ours for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    return {name for name in members if not name.startswith("_")}


@pytest.mark.parametrize("kind", [harness.Harness, harness.Agent, durable.ToolContext, durable.Middleware])
def test_the_reference_lists_every_member_of_the_everyday_classes(kind):
    assert public_members(kind) - set(re.findall(r"\w+", code_spans_in(API))) == set()


@pytest.mark.parametrize(
    "kind",
    [
        durable.RunContext,
        durable.Middleware,
        durable.ToolContext,
        durable.Call,
        durable.Handle,
        durable.Editor,
        durable.Log,
        durable.Run,
        durable.Spending,
        harness.Agent,
        harness.Harness,
    ],
)
def test_the_manual_names_every_public_member(kind):
    """The type checker lets our own add-ons use these members and no others."""
    members = public_members(kind)
    members -= {"send", "throw", "close"} if kind is durable.Run else set()  # Those of any coroutine.
    assert members - set(re.findall(r"\w+", code_spans_in(MANUAL))) == set()


def test_each_option_is_a_typed_keyword():
    options = {field.name for field in dataclasses.fields(harness.Options)}
    assert options - {"store", "workdir", "configure", "named_models", "pools"} == set(harness.Overlay.__annotations__)
