from graphlib import TopologicalSorter
from pathlib import Path

import grimp
from importlinter.cli import lint_imports


def test_each_package_imports_only_what_its_layer_allows(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    assert lint_imports("pyproject.toml", no_cache=True) == 0


def test_no_modules_import_each_other():
    graph = grimp.build_graph("kram_cli", exclude_type_checking_imports=False, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    imports["kram_cli"] = set()  # it loads the public names on first use
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
