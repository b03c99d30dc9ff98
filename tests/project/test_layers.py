"""The gateway's modules are in layers, and no crate has a circle among its top-level modules."""

import graphlib
import re
import tomllib

import pytest

from harness import REPO

# From the bottom up. A module may import from its own layer and from those before it.
GATEWAY = [
    {"bus", "ids", "lanes", "limits", "metrics", "outbox", "rate_limit", "secret", "site"},
    {"cluster", "fetch", "store"},
    {"audit", "auth", "edit_feed", "edits", "health", "oidc"},
    {"devices"},
    {"relay"},
    {"api", "oauth", "web"},
    {"dashboard"},
    {"cli", "local", "serve"},
]
MEMBERS = tomllib.loads((REPO / "Cargo.toml").read_text())["workspace"]["members"]

# Text that is not code: comments, raw strings, strings and character literals.
NOT_CODE = re.compile(r"""//[^\n]*|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(?:pub(?:\(\w+\))? )?mod (\w+)\s*([;{])")


def closing_brace(code, opening):
    depth = 0
    for brace in re.compile("[{}]").finditer(code, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise AssertionError(f"a brace is never closed: {code[opening : opening + 80]}")


def product_files(source):
    """Each file's code without its test modules, which may build what they need from any layer."""
    files = {}
    test_modules = []
    for file in sorted(source.rglob("*.rs")):
        code = NOT_CODE.sub(" ", file.read_text())
        while module := TEST_MODULE.search(code):
            end = module.end()
            if module[2] == "{":
                end = closing_brace(code, end - 1) + 1
            elif file.stem in ("lib", "main", "mod"):
                test_modules.append(file.parent / module[1])
            else:
                test_modules.append(file.with_suffix("") / module[1])
            code = code[: module.start()] + code[end:]
        files[file] = code
    return {
        file: code
        for file, code in files.items()
        if not file.stem.endswith("_tests")
        and not any(file.with_suffix("").is_relative_to(module) for module in test_modules)
    }


def first_names(code, start):
    """The first name of the path at `start`, or of each path in the braces there."""
    if code[start] != "{":
        return re.findall(r"^(?:\w+|\*)", code[start:])
    group = code[start + 1 : closing_brace(code, start)]
    while "{" in group:
        group = re.sub(r"\{[^{}]*\}", "", group)
    return re.findall(r"(?:^|,)\s*(\w+|\*)", group)


def imports(source):
    """For each top-level module of the crate in the folder `source`, the others that it names."""
    files = product_files(source)
    root = files.pop(source / "lib.rs", "") + files.pop(source / "main.rs", "")
    paths = {file: file.relative_to(source).with_suffix("").parts for file in files}
    graph = {path[0]: set() for path in paths.values() if path[0] != "bin"}
    # A name that the crate's root re-exports counts as the module that it comes from.
    origin = {name: name for name in graph}
    for module, names in re.findall(r"\buse (?:crate::|self::)?(\w+)::([^;]+);", root):
        if module in graph:
            origin = dict.fromkeys(re.findall(r"\w+", names), module) | origin
    for file, code in files.items():
        path = [part for part in paths[file] if part != "mod"]
        if path[0] == "bin":
            continue
        to_root = "super::" * len(path)
        for prefix in re.finditer(rf"(?<![\w:])(?:crate::|{to_root})", code):
            named = first_names(code, prefix.end())
            assert "*" not in named, f"{file} hides its imports behind a glob"
            graph[path[0]] |= {origin[name] for name in named if name in origin} - {path[0]}
    return graph


def circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return None


def upward(graph, layers):
    height = {module: index for index, layer in enumerate(layers) for module in layer}
    return {(module, used) for module in graph for used in graph[module] if height[used] > height[module]}


def test_no_import_in_the_gateway_runs_upward():
    graph = imports(REPO / "broker/gateway/src")
    assert set(graph) == set().union(*GATEWAY), "every module needs a place in GATEWAY"
    assert "devices" in graph["relay"]
    assert upward(graph, GATEWAY) == set()


@pytest.mark.parametrize("crate", MEMBERS)
def test_no_top_level_modules_import_one_another(crate):
    source = REPO / crate / "src"
    assert source.is_dir()
    found = circle(imports(source))
    assert found is None, " imports ".join(found)


@pytest.mark.parametrize(
    ("file", "code", "counts"),
    [
        ("low/mod.rs", "use crate::high::Thing;", True),
        ("low/mod.rs", "use crate::{other::{a, b}, high};", True),
        ("low/mod.rs", "fn f() { super::high::g('\"') }", True),
        ("low/inner.rs", "use super::super::high;", True),
        ("low/inner.rs", "use crate::Thing;", True),
        ("low/inner.rs", "#[cfg(test)]\nmod tests { fn f() {} }\nuse crate::high;", True),
        ("low/inner.rs", "use super::high;", False),
        ("low/inner.rs", '// crate::high\nconst A: &str = "crate::high";', False),
        ("low/inner.rs", "#[cfg(test)]\nmod tests { fn f() {} use crate::high; }", False),
    ],
)
def test_the_checks_see_each_way_to_import(tmp_path, file, code, counts):
    (tmp_path / "low").mkdir()
    (tmp_path / "lib.rs").write_text("mod high;\nmod low;\npub use high::Thing;")
    (tmp_path / "high.rs").write_text("use crate::low;")
    (tmp_path / file).write_text(code)
    graph = imports(tmp_path)
    assert (circle(graph) is not None) == counts
    assert upward(graph, [{"low"}, {"high"}]) == ({("low", "high")} if counts else set())
