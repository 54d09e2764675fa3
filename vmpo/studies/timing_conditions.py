"""How much of the machine a run had while it trained, and whether the runs' times can therefore be compared."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vmpo.storage.metrics import last_round
from vmpo.system.files import write_atomically

_RECORD = "circumstances.json"
_BUSY = 0.1  # of a run's cores


class Conditions(NamedTuple):
    """The resources that a run trained with. The defaults apply to a run that has no record."""

    parallel: int = 1
    cores: int = 0  # 0 if they were not counted
    on_cluster: bool = False
    crowding: str = ""  # why the run had too few resources of its own, if it did
    other_load: float | None = None  # the share of its cores' time that other processes took, if that was measured

    def __str__(self) -> str:
        cores = f"{self.cores} of the cluster's CPUs" if self.on_cluster else counted(self.cores, "core")
        if self.parallel == 1:
            return f"one at a time, with {cores}" if self.cores else "one at a time"
        return f"{self.parallel} at once, with {cores} each"


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def conditions_of(run: Path) -> list[Conditions]:
    """The conditions that a run has trained in, in order. A record counts only once a round has followed it."""
    recorded = json.loads((run / _RECORD).read_bytes()) if (run / _RECORD).exists() else [{}]
    rounds = last_round(run).get("round", 0)
    return list(dict.fromkeys(Conditions(**each) for each in recorded if each.pop("from_round", 0) < rounds))


def add_conditions(run: Path, conditions: Conditions) -> None:
    coming = conditions._asdict() | {"from_round": last_round(run).get("round", 0)}
    earlier = [each._asdict() for each in conditions_of(run)]
    write_atomically(run / _RECORD, json.dumps([*earlier, coming], indent=2).encode())


def add_load(run: Path, other_load: float) -> None:
    """Complete the newest record, once the run has trained under it."""
    *earlier, newest = json.loads((run / _RECORD).read_bytes())
    write_atomically(run / _RECORD, json.dumps([*earlier, newest | {"other_load": other_load}], indent=2).encode())


def why_not_comparable(conditions: Sequence[Conditions]) -> list[str]:
    """The reasons why times measured in these conditions cannot be compared. Empty if they can."""
    reasons = list(dict.fromkeys(each.crowding for each in conditions if each.crowding))
    if (load := max((each.other_load or 0 for each in conditions), default=0)) > _BUSY:
        reasons.append(f"the machine was busy, and other processes took up to {load:.0%} of a run's cores")
    if len(counts := sorted({each.parallel for each in conditions})) > 1:
        reasons.append(f"the runs were made with different --parallel ({' and '.join(map(str, counts))})")
    for on_cluster in (False, True):  # an arm on a cluster is meant to have more than one on this machine
        if len(cores := sorted({each.cores for each in conditions if each.on_cluster == on_cluster} - {0})) > 1:
            reasons.append(f"the runs had unequal cores ({' and '.join(map(str, cores))})")
    return reasons
