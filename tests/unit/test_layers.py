"""The repository's own rules."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from ance.scripts.reference import settings_reference

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "scripts": {"api", "shared"},
    "api": {"trainer", "inferencer", "shared"},
    "trainer": {"shared"},
    "inferencer": {"shared"},
    "shared": set(),
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        package = path.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                target = (*package[: len(package) - node.level + 1], node.module or node.names[0].name)
                assert target[0].split(".")[0] in MAY_IMPORT[layer] | {layer}, path
            elif isinstance(node, ast.Import | ast.ImportFrom):
                top = (getattr(node, "module", None) or node.names[0].name).split(".")[0]
                assert top not in ("ance", "pickle"), path
                assert top != "faiss" or layer == "inferencer", path


# Each may import only those before it.
SHARED = [
    "errors",
    "logistic",
    "progress",
    "storage",
    "settings",
    "devices",
    "data",
    "metrics",
    "model",
    "run",
    "service",
    "prepare",
]


def test_shared_s_packages_have_an_order():
    for path in (ROOT / "shared").glob("*/**/*.py"):
        package = path.relative_to(ROOT / "shared").parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > len(package):
                target = (node.module or node.names[0].name).split(".")[0]
                assert SHARED.index(target) < SHARED.index(package[0]), path


def test_no_folder_has_more_than_a_dozen_entries():
    for folder in (path for layer in MAY_IMPORT for path in (ROOT / layer).glob("**/")):
        assert (
            len([entry for entry in folder.iterdir() if not entry.name.startswith("__")]) <= 12 or "__" in folder.name
        )


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for layer in MAY_IMPORT for path in (ROOT / layer).rglob("*.py")}
    assert set(listed) == {".".join(("ance", *folder.parts)) for folder in folders}


@pytest.mark.parametrize("arguments", [["--help"], ["status", "RUN"], ["run", "x", "--set", "train.stepz=1"]])
def test_quick_commands_do_not_import_torch(arguments, finished):
    arguments = [str(finished) if argument == "RUN" else argument for argument in arguments]
    command = [sys.executable, "-X", "importtime", "-P", "-m", "ance.scripts", *arguments]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "faiss"}


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_reference(), "run: ance settings > docs/settings.md"


def test_bm25_does_not_start_jax(tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX would take the GPU')")
    subprocess.run([sys.executable, "-c", "import ance.shared.data.bm25.in_memory"], cwd=tmp_path, check=True)
