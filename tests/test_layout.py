"""Rules for the structure of the source tree."""

import ast
import configparser
import graphlib
import re

import pytest

from rgbd_saliency.cli.messages import option_names

LAYERS = [
    ["cli"],
    ["benchmarks"],
    ["training", "ros"],
    ["stream"],
    ["engines", "rendering"],
    ["models", "calibration"],
    ["support"],
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
LIBRARY_PACKAGES = [package for package in LAYER_INDICES if package not in ("cli", "benchmarks")]


@pytest.fixture(scope="module")
def syntax_trees(root):
    """By module path, such as ("stream", "frame") or ("stream", "__init__")."""
    paths = (path for package in LAYER_INDICES for path in (root / package).rglob("*.py"))
    return {path.relative_to(root).with_suffix("").parts: ast.parse(path.read_text("utf-8")) for path in paths}


def list_internal_imports(module, syntax_trees):
    """Lazy and typing imports included."""
    for node in ast.walk(syntax_trees[module]):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            for alias in node.names:
                candidates = (*base, alias.name), (*base, alias.name, "__init__"), base, (*base, "__init__")
                yield next(candidate for candidate in candidates if candidate in syntax_trees)


def test_packages_import_only_from_lower_layers(syntax_trees):
    edges = {
        (module[0], imported[0]) for module in syntax_trees for imported in list_internal_imports(module, syntax_trees)
    }
    assert ("stream", "engines") in edges
    assert [(a, b) for a, b in edges if a != b and LAYER_INDICES[a] >= LAYER_INDICES[b]] == []


def test_modules_have_no_import_cycle(syntax_trees):
    graph = {module: set(list_internal_imports(module, syntax_trees)) for module in syntax_trees}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(syntax_trees)


def test_torch_is_imported_only_by_models_and_training(syntax_trees):
    pattern = re.compile(r"^\s*(import|from) torch\b", re.MULTILINE)
    packages = {module[0] for module, tree in syntax_trees.items() if pattern.search(ast.unparse(tree))}
    assert packages == {"models", "training"}


def test_library_names_no_command_line_option(syntax_trees, command):
    """A complete shell command in backticks may contain options."""
    command("--help")  # registers the options
    violations = [
        (module, text)
        for module, tree in syntax_trees.items()
        for line in ast.unparse(tree).splitlines()
        if module[0] in LIBRARY_PACKAGES
        for text in re.findall(r"--(?:no-)?([a-z][\w-]+)", re.sub(r"`[^`]*`", "", line))
        if text.replace("-", "_") in option_names
    ]
    assert violations == []


def test_library_logs_instead_of_printing(syntax_trees):
    modules = [
        module
        for module, tree in syntax_trees.items()
        if module[0] in LIBRARY_PACKAGES and re.search(r"(?<!def )\bprint_message\(", ast.unparse(tree))
    ]
    assert modules == []


def test_setup_lists_every_package(root, syntax_trees):
    setup = configparser.ConfigParser()
    setup.read(root / "setup.cfg")
    expected = {".".join(["rgbd_saliency", *module[:-1]]) for module in syntax_trees if module[-1] == "__init__"}
    assert set(setup["options"]["packages"].split()) == expected
