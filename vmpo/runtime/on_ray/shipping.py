"""Find the user's own code, which the other nodes do not have."""

import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from vmpo.config import Config
from vmpo.config.importing import SCRIPT
from vmpo.errors import InputError
from vmpo.runtime.definitions import ENTRY_POINTS, registrations


def users_modules(config: Config) -> list[Path]:
    """The modules that the config names, and their neighbours that have been imported.

    Installed packages are left out unless `cluster.ship` names them.
    """
    entries = [getattr(spec, name) for spec in registrations(config.env) for name in ENTRY_POINTS]
    paths = [*config.env.import_paths, config.policy.encoder, config.loss.objective]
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


def _place(name: str) -> Path | None:
    """A top-level module's file, or a package's folder."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    return Path(spec.origin).absolute() if spec and spec.has_location and spec.origin else None


def _installed(place: Path) -> bool:
    return place.parent.name in ("site-packages", "dist-packages") or place.is_relative_to(sysconfig.get_path("stdlib"))
