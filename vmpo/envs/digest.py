"""A digest of the user's env: its code and its model files. It reads them, and imports nothing.

Comments, docstrings, layout and where the files lie make no difference.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from vmpo.config import Config
from vmpo.config.importing import SCRIPT, split_path
from vmpo.redaction import leaves

_LIBRARIES = ("gymnasium", "ale_py", "vmpo")
_MODELS = (".xml", ".urdf", ".mjcf")


def env_digest(config: Config) -> str:
    """Empty for gymnasium's own envs, and for those of a notebook, whose code is in no file."""
    sources = _Sources()
    for task in (*config.env.each_task(), *config.eval_env.each_task()):
        sources.add_arguments([task.kwargs, *(each.kwargs for each in task.wrappers)])
        module, _, name = task.id.rpartition(":")
        if spec := gymnasium.registry.get(name):
            sources.add_registered(spec, module)
        else:
            sources.add_code(task.id)
        for wrapper in task.wrappers:
            sources.add_code(wrapper.path)
    return sources.digest()


def model_files(module: Path) -> list[Path]:
    """The models in a module's folder that its code names, with the files that they include and their assets."""
    sources = _Sources()
    sources.add_statements(_parsed(module), module, "", "")
    beside = [path for path in sources.seen if path.is_relative_to(module.parent) and path.suffix != ".py"]
    return sorted(filter(Path.is_file, beside))


class _Sources:
    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        self.seen: set[Path] = set()
        self._is_partial = False

    def digest(self) -> str:
        is_known = self._digests and not self._is_partial
        return hashlib.sha256(b"".join(sorted(self._digests))).hexdigest()[:16] if is_known else ""

    def add(self, content: bytes) -> None:
        self._digests.add(hashlib.sha256(content).digest())

    def add_arguments(self, tables: list[dict]) -> None:
        for _, value in leaves(tables):
            if isinstance(value, str) and value.lower().endswith(_MODELS):
                self._add_model(Path(value).expanduser())

    def add_registered(self, spec: EnvSpec, module: str) -> None:
        """`module` is the one that registers it, if the id names one."""
        entry: Any = spec.entry_point or spec.vector_entry_point
        entry = getattr(entry, "func", entry)  # of a partial
        path = entry if isinstance(entry, str) else f"{entry.__module__}:{getattr(entry, '__qualname__', '')}"
        home = split_path(path)[0]
        self.add_arguments([spec.kwargs])
        for name in (path, *(f"{home}:{used}" for used in getattr(getattr(entry, "__code__", None), "co_names", ()))):
            self.add_code(name)  # a lambda has no name to be found by, but it has the names that it uses
        if module not in ("", SCRIPT):
            self.add_code(f"{module}:")
        elif not path.startswith(_LIBRARIES):  # a script registered it
            scalars = [each for each in leaves(spec.kwargs) if isinstance(each[1], str | int | float)]
            self.add(repr((scalars, spec.max_episode_steps)).encode())

    def add_code(self, import_path: str) -> None:
        module, name = split_path(import_path)
        if module != SCRIPT:
            self._add_module(module, module.partition(".")[0])
        elif (file := Path(getattr(sys.modules[SCRIPT], "__file__", ""))).suffix == ".py" and file.is_file():
            # A script also holds the seeds and budgets of its runs, so only what the env uses counts.
            self.add_statements(_used_by(name.partition(".")[0], _parsed(file)), file, "", "")
        else:
            self._is_partial = True

    def _add_module(self, module: str, named_package: str) -> None:
        """Of what is installed, only the package that the config names is followed."""
        top = module.partition(".")[0]
        if top in _LIBRARIES or top in sys.stdlib_module_names:
            return
        for file, package in _files_of(module):
            is_installed = {"site-packages", "dist-packages"} & set(file.parts)
            if file not in self.seen and (top == named_package or not is_installed):
                self.seen.add(file)
                self.add_statements(_parsed(file), file, package, named_package)

    def add_statements(self, statements: list[ast.stmt], file: Path, package: str, named_package: str) -> None:
        tree = ast.Module(statements, [])
        self.add(repr(list(map(_outline, ast.walk(tree)))).encode())
        for node in ast.walk(tree):
            for module in _imports(node, package):
                self._add_module(module, named_package)
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(_MODELS):
                self._add_named_model(node.value, file.parent)

    def _add_named_model(self, text: str, beside: Path) -> None:
        """Code puts a path together from parts, so this may be only its end."""
        if "\n" in text or "*" in text:
            return
        ending = text.rpartition("/")[2].rpartition("}")[2]
        nearby = (path for pattern in (f"*{ending}", f"[!.]*/*{ending}") for path in beside.glob(pattern))
        models = (path for path in nearby if path.is_file() and re.search(rb"<(mujoco|robot)", path.read_bytes()))
        with suppress(OSError):
            for path in (Path(text), beside / text, *models):
                self._add_model(path)

    def _add_model(self, path: Path) -> None:
        """With the files that it includes, and its meshes."""
        with suppress(OSError, ValueError):
            if (path := path.resolve()) in self.seen:
                return
            self.seen.add(path)
            content = path.read_bytes()
            if path.suffix.lower() not in _MODELS:
                self.add(content)
                return
            text = re.sub(r"(?s)<!--.*?-->", "", content.decode(errors="replace"))
            self.add("".join(text.split()).encode())
            folders = ["", *re.findall(r"""(?:mesh|texture|asset)dir\s*=\s*["'](.*?)["']""", text)]
            for folder, name in product(folders, re.findall(r"""\bfile(?:name)?\s*=\s*["'](.*?)["']""", text)):
                self._add_model(path.parent / folder / name)


def _files_of(module: str) -> Iterator[tuple[Path, str]]:
    """A module's source and that of the packages above it, each with the package that its imports start from."""
    top, *rest = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return
    if spec and spec.origin and not spec.submodule_search_locations and spec.origin.endswith(".py"):
        yield Path(spec.origin), ""
    for home, depth in product((spec and spec.submodule_search_locations) or (), range(len(rest) + 1)):
        if (file := Path(home, *rest[:depth], "__init__.py")).is_file():
            yield file, ".".join([top, *rest[:depth]])
        elif depth and (file := Path(home, *rest[:depth]).with_suffix(".py")).is_file():
            yield file, ".".join([top, *rest[: depth - 1]])


def _outline(node: ast.AST) -> tuple[Any, ...]:
    """A node without its children, which `ast.walk` gives next. `ast.dump` cannot take a long sum of terms."""
    fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return type(node).__name__, *((name, _stub(value)) for name, value in fields)


def _stub(value: Any) -> Any:
    return list(map(_stub, value)) if isinstance(value, list) else "node" if isinstance(value, ast.AST) else value


def _imports(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        with suppress(ImportError):
            base = resolve_name("." * node.level + (node.module or ""), package)
            return [f"{base}.{alias.name}" for alias in node.names]
    return []


def _parsed(file: Path) -> list[ast.stmt]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):  # an import that is never reached
        return []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree.body


def _used_by(name: str, script: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that define a name, and those that define the names that they use."""
    flat = [inner for each in script for inner in (each.body if isinstance(each, ast.If) else [each])]
    names, used = {name}, list[ast.stmt]()
    while len(more := [each for each in flat if names & _defined_by(each)]) > len(used):
        used = more
        names = names.union(*map(_globals_of, used))
    return used


def _globals_of(node: ast.AST) -> set[str]:
    """The names that it reads, apart from its functions' own arguments and variables."""
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    if isinstance(node, ast.ClassDef):
        return set().union(*map(_globals_of, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef):
        inner = list(ast.walk(node))
        names -= {each.arg for each in inner if isinstance(each, ast.arg)}
        names -= {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        names |= _globals_of(node.args)  # its defaults
    return names


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return set().union(*map(_globals_of, targets))  # TABLE["key"] = 1 changes TABLE
    return set()
