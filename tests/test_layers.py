from pathlib import Path

from importlinter.cli import lint_imports


def test_each_package_imports_only_what_its_layer_allows(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    assert lint_imports("pyproject.toml", no_cache=True) == 0
