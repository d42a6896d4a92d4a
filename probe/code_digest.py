"""The rule of every cache: the code that computes a value is part of its key, and wording is not.

That code is a function or class and every definition that it names, however indirectly, in probe or in the user's own
files. Installed libraries are not read; a key has their versions.
"""

import ast
import inspect
import sysconfig
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

import psutil
import xxhash

Name = tuple[str, ...]  # `a.b.c`, in parts
Reference = tuple[Path, Name]  # a name as one file knows it; without parts, the whole file

SPEAKERS = {"say", "progress", "print", "warnings.warn"}
PACKAGE = Path(__file__).parent
STARTED = psutil.Process().create_time() + 1  # which some systems round down to the second


def code_digest(*computers: Callable[..., Any]) -> str:
    """A hash of these functions or classes.

    Where the files do not tell what runs, it is new at every call, so nothing is found under it. That holds for a
    closure, a notebook's cell, and a file that was saved while this process ran.
    """
    try:
        starts = [start for computer in computers for start in _definition_of(computer)]
        code, files = _reached_from(frozenset(starts))
        if any(path.exists() and STARTED < path.stat().st_mtime <= time.time() for path in files):
            raise _Unidentified
    except OSError, SyntaxError, TypeError, ValueError, _Unidentified:
        return uuid.uuid4().hex
    return _digest([code, *(computer.__qualname__ for computer in computers)])


def is_users_own(computer: Callable[..., Any]) -> bool:
    """Whether it was written outside probe and the installed libraries."""
    try:
        return _is_users_file(inspect.getfile(inspect.unwrap(computer)))
    except OSError, TypeError:
        return True


@cache
def _is_users_file(name: str) -> bool:
    return not (_is_library(Path(name)) or Path(name).is_relative_to(PACKAGE))


class _Unidentified(Exception):
    pass


def _definition_of(computer: Callable[..., Any]) -> list[Reference]:
    computer = inspect.unwrap(computer)
    path = Path(inspect.getfile(computer))
    if inspect.ismethod(computer) or _holds_values(computer):
        raise _Unidentified
    if _is_library(path):
        return []
    outermost = computer.__qualname__.partition(".")[0]
    if outermost not in _read(path).definitions:
        raise _Unidentified
    return [(path, (outermost,))]


def _holds_values(computer: Callable[..., Any]) -> bool:
    """A generic function closes over its own type parameters, which change no result."""
    cells = getattr(computer, "__closure__", None) or ()
    return any(not isinstance(cell.cell_contents, TypeVar | ParamSpec | TypeVarTuple) for cell in cells)


@cache
def _reached_from(starts: frozenset[Reference]) -> tuple[str, set[Path]]:
    """A hash of all that code, and the files that hold it."""
    texts: set[str] = set()
    waiting, met = list(starts), set(starts)
    while waiting:
        path, name = waiting.pop()
        for text, references in _read(path).behind(name):
            texts.add(text)
            waiting += references - met
            met |= references
    return _digest(texts), {path for path, _ in met}


def _digest(texts: Iterable[str]) -> str:
    return xxhash.xxh3_128_hexdigest(repr(sorted(texts)).encode())


class _Statement:
    def __init__(self, node: ast.stmt) -> None:
        self._node = node

    @cached_property
    def code(self) -> tuple[str, set[Name]]:
        """Its text without wording, and the names that it uses."""
        node = _WithoutWording().visit(self._node)
        return ast.dump(node), set(_names_in(node))


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.definitions: dict[str, list[_Statement]] = defaultdict(list)
        self.effects: list[_Statement] = []  # what else runs on import, and might change any of them
        self.imports: dict[str, list[tuple[str, Name]]] = defaultdict(list)  # the module, and the name in it
        is_bare_package = path.name == "__init__.py" and not path.exists()
        tree = ast.parse(b"" if is_bare_package else path.read_bytes())
        for node in tree.body:
            if name := _defined_by(node):
                self.definitions[name].append(_Statement(node))
            elif not isinstance(node, ast.Import | ast.ImportFrom) and not _is_wording(node):
                self.effects.append(_Statement(node))
        for statement in _statements_in(tree):
            self._note_imports(statement)

    def behind(self, name: Name) -> Iterator[tuple[str, set[Reference]]]:
        """Each piece of code that the name may stand for, and what that refers to."""
        if not name:
            yield "", {(self.path, (each,)) for each in (*self.definitions, *self.imports)}
            return
        first, rest = name[0], name[1:]
        for statement in (*self.definitions.get(first, ()), *self.effects):
            text, names = statement.code
            yield text, {(self.path, each) for each in names if self._may_know(each[0])}
        targets = [(module, inside + rest) for module, inside in self.imports.get(first, ())]
        targets += [(module, name) for module, _ in self.imports.get("*", ())]
        for module, inside in targets:
            path = _find(module, self.path)
            yield f"{first} is {module} {inside}", {(path, inside)} if path else set()
        if self.path.name == "__init__.py" and (submodule := _module_at(self.path.parent / first)):
            yield "", {(submodule, rest)}

    def _may_know(self, name: str) -> bool:
        return name in self.definitions or name in self.imports or "*" in self.imports

    def _note_imports(self, node: ast.AST) -> None:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                self.imports[alias.asname or alias.name].append((module, (alias.name,)))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                self.imports[alias.asname or module].append((module, ()))


@cache
def _read(path: Path) -> _File:
    return _File(path)


class _WithoutWording(ast.NodeTransformer):
    """Takes out docstrings, messages and imports. `_File.behind` accounts for the imports that are used."""

    def visit(self, node: ast.AST) -> Any:
        if _is_wording(node) or isinstance(node, ast.Import | ast.ImportFrom):
            return None
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc = ast.Constant(ast.unparse(node.exc.func))
        elif isinstance(node, ast.Assert):
            node.msg = None
        elif isinstance(node, ast.withitem) and _speaks(node.context_expr):
            node.context_expr = ast.Constant(None)
        return self.generic_visit(node)


def _is_wording(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and (isinstance(node.value, ast.Constant) or _speaks(node.value))


def _speaks(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ".".join(_dotted(node.func)) in SPEAKERS


def _defined_by(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.TypeAlias(name=ast.Name(id=name)):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _statements_in(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements_in(child)


def _names_in(node: ast.AST) -> Iterator[Name]:
    if name := _dotted(node):
        yield name
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child)


def _dotted(node: ast.AST) -> Name:
    """Empty unless the node is a name, with or without attributes."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


@cache
def _find(module: str, importer: Path) -> Path | None:
    """The file of a module that is not a library's. Nothing is imported."""
    parts = module.lstrip(".").split(".")
    if level := len(module) - len(module.lstrip(".")):
        return _module_at(importer.parents[level - 1].joinpath(*parts))
    with suppress(ValueError):  # a module that was made without a file
        if spec := find_spec(parts[0]):
            folders = spec.submodule_search_locations
            top = Path(next(iter(folders))) if folders else Path(spec.origin or "").with_suffix("")
            if (folders or spec.has_location) and not _is_library(top):
                return _module_at(top.joinpath(*parts[1:]))
    return None


def _module_at(stem: Path) -> Path | None:
    package, module = stem / "__init__.py", stem.with_name(f"{stem.name}.py")
    if module.is_file() and not package.is_file():
        return module
    return package if stem.is_dir() else None


@cache
def _is_library(path: Path) -> bool:
    if path.is_relative_to(PACKAGE):
        return False
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))
