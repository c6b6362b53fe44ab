"""The shape that docs/architecture.md describes."""

import ast
import re

from multiact.spec.shipped import PACKAGE, ROOT

FILES = sorted(PACKAGE.rglob("*.py"))


def package_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_package_imports_only_from_those_above_it_in_the_manual():
    order = re.findall(r"^\| `(\w+)[/.]", (ROOT / "docs/architecture.md").read_text(), re.M)
    inner = [file for file in FILES if not package_of(file).startswith("__")]
    assert set(order) == set(map(package_of, inner))
    for file in inner:
        used = {name.split(".")[1] for name in imports_of(file) if name.startswith("multiact.")}
        assert used <= set(order[: order.index(package_of(file)) + 1]), file


def test_hydra_ends_in_config_and_its_private_api_in_the_adapter():
    for file in FILES:
        for name in imports_of(file):
            assert package_of(file) == "config" or not name.startswith(("hydra", "omegaconf"))
            assert file.parent.name == "adapter" or not name.startswith("hydra._internal")


def test_training_names_no_metric():
    naming = {package_of(file) for file in FILES if "accuracy" in file.read_text().lower()}
    assert naming.isdisjoint({"data", "training", "engines", "kernels", "worker", "runner"})
