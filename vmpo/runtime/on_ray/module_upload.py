"""Finds the user's own modules, which the other nodes do not have, for Ray to upload."""

import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from vmpo.config import Config
from vmpo.config.importing import SCRIPT
from vmpo.envs.digest import model_files
from vmpo.errors import InputError
from vmpo.runtime.on_ray import internals
from vmpo.runtime.on_ray.script_definitions import ENTRY_POINTS, registrations
from vmpo.storage.folder import CONFIG, HISTORY

_NAMED_FILES = 3


@contextmanager
def upload_of_modules(config: Config) -> Iterator[dict[str, list[str]] | None]:
    """The runtime env that takes the user's modules to every node. Join Ray inside, since that uploads them."""
    with TemporaryDirectory() as folder:
        modules = [_with_its_models(module, Path(folder)) for module in users_modules(config)]
        with internals.packing_despite_gitignore(modules, _is_of_no_use_to_a_node):
            for module in modules:
                _require_within_limit(module)
            yield {"py_modules": [str(module) for module in modules]} if modules else None


def users_modules(config: Config) -> list[Path]:
    """The modules that the config names, and their neighbours that have been imported.

    Installed packages are left out unless `cluster.ship` names them.
    """
    entries = [getattr(spec, name) for spec in registrations(config.env) for name in ENTRY_POINTS]
    paths = [*config.import_paths, config.policy.encoder, config.loss.objective]
    paths += [each if isinstance(each, str) else getattr(each, "__module__", "") for each in entries]
    named = {path.partition(":")[0].partition(".")[0] for path in paths} & sys.modules.keys()
    homes = {place.parent for name in named - {"vmpo", SCRIPT} if (place := _place(name)) and not _installed(place)}
    if SCRIPT in named:  # a notebook has no file, and imports from its working folder
        homes.add(Path(getattr(sys.modules[SCRIPT], "__file__", "notebook")).resolve().parent)
    loaded = [name for name in list(sys.modules) if "." not in name and name not in ("vmpo", SCRIPT, "__mp_main__")]
    found = {place for name in loaded if (place := _place(name)) and place.parent in homes}
    for name in config.cluster.ship:
        if not name.isidentifier() or (place := _place(name)) is None:
            raise InputError(f"cluster.ship: there is no top-level module '{name}'")
        found.add(place)
    return sorted(found)


def _with_its_models(module: Path, folder: Path) -> Path:
    """Ray sends a file alone. One with models beside it goes as a package, so that `__file__` still leads to them."""
    source = module.resolve()
    if not (models := model_files(source) if module.suffix == ".py" else []):
        return module
    package = folder / module.stem
    for path, name in {
        source: Path("__init__.py"),
        **{path: path.relative_to(source.parent) for path in models},
    }.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, package / name)
    return package


def _is_of_no_use_to_a_node(module: Path, path: Path) -> bool:
    """The bulk that a .gitignore usually keeps out. A run that is kept outside `runs` may be an env's data."""
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    is_run = (path / HISTORY).exists() and (path / CONFIG).exists() and "runs" in path.relative_to(module).parts
    return path.name in (".git", "__pycache__") or is_environment or is_run


def _require_within_limit(module: Path) -> None:
    """Ray would find out only after reading and zipping it all, and would advise a .gitignore."""
    advice = f"Name what the nodes do not need in {module / '.rayignore'}, as in a .gitignore"
    try:
        sizes = {path: path.stat().st_size for path in internals.packed_files(module)}
    except OSError as error:
        raise InputError(f"cannot send {module} to the nodes: {error}. {advice}") from None
    if (total := sum(sizes.values())) >= (limit := internals.upload_limit()):
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_NAMED_FILES]
        named = ", ".join(f"{path.relative_to(module)} ({_mib(sizes[path])})" for path in largest)
        raise InputError(
            f"{module} is too large to send to the nodes: {_mib(total)}, and Ray's limit is {_mib(limit)}. "
            f"Its largest files are {named}. {advice}, or install the package on every node"
        )


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _place(name: str) -> Path | None:
    """A top-level module's file, or a package's folder."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    return Path(spec.origin).absolute() if spec and spec.has_location and spec.origin else None


def _installed(place: Path) -> bool:
    return place.parent.name in ("site-packages", "dist-packages") or place.is_relative_to(sysconfig.get_path("stdlib"))
