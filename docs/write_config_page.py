"""Write the table of keys in docs/config.md from the code."""

from pathlib import Path

from vmpo.config.flags import describe_key
from vmpo.config.loading import KEYS

HEADING = "## Keys\n"
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most", "max_length": "length at most"}


def row(key: str) -> str:
    choices, default, description = describe_key(key)
    limits = [
        f"{words} {getattr(rule, name):,g}"
        for rule in KEYS[key].metadata
        for name, words in _BOUNDS.items()
        if hasattr(rule, name)
    ]
    return f"| `{key}` | `{default}` | {description} | {choices or ', '.join(limits)} |\n"


if __name__ == "__main__":
    page = Path(__file__).with_name("config.md")
    table = "| Key | Default | Meaning | Allowed |\n|---|---|---|---|\n" + "".join(map(row, KEYS))
    note = "`python docs/write_config_page.py` writes this table from the code."
    page.write_text(f"{page.read_text().partition(HEADING)[0]}{HEADING}\n{note}\n\n{table}")
