"""The manual says what the code does."""

import re
import shlex

import pytest

import vmpo
from support import TESTS
from vmpo.cli import _parse, main
from vmpo.config.flags import describe_key
from vmpo.config.loading import KEYS

PAGES = [*sorted(TESTS.parent.glob("*.md")), *sorted((TESTS.parent / "docs").glob("*.md"))]


def test_help_and_the_manual_describe_every_key(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    shown, manual = " ".join(capsys.readouterr().out.split()), (TESTS.parent / "docs" / "config.md").read_text()
    for key in KEYS:
        choices, default, description = describe_key(key)
        assert choices in manual.replace("`", ""), "run docs/write_config_page.py"
        assert f"--{key} {default}" in shown
        assert description in shown
        assert f"| `{key}` | `{default}` | {description}" in manual, "run docs/write_config_page.py"


def test_every_command_in_the_manual_is_accepted():
    blocks = re.findall(r"(?s)```sh\n(.*?)```", "".join(page.read_text() for page in PAGES))
    commands = re.findall(r"(?m)^vmpo (.*)", "".join(blocks).replace("\\\n", ""))
    assert commands
    for command in commands:
        arguments = _parse(shlex.split(command, comments=True))
        assert arguments.takes_keys or not arguments.overrides, command
        if "config" in arguments:
            vmpo.load_config(arguments.config, arguments.overrides)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], anchor


def test_each_stop_of_a_round_is_in_the_file_that_it_names():
    stops = re.findall(r"(?m)^\| \d+ \|.*?\|(.*?)\|", (TESTS.parent / "docs" / "round.md").read_text())
    assert stops
    for where in stops:
        code = "".join((TESTS / path).read_text() for path in re.findall(r"\]\((.*?)\)", where))
        for name in re.findall(r"(?<!\[)`(?:\w+\.)?(\w+)`", where):
            assert re.search(rf"(def|class) {name}\b", code), name
