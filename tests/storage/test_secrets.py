"""A password or a key reaches no checkpoint, report, mirror or message."""

import json
import re
import shutil
import sys
import traceback
import zipfile

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import vmpo
from support import last_line, small_flags, train_small
from vmpo.cli import main
from vmpo.errors import InputError

KEY, PASSWORD = "right-4f9c1", "p@ss/7d2e"
CLIENT = "misleading_envs:Client"


class Vault(LocalFileSystem):
    """Local files behind a login, as vault://ann:PASSWORD@host/path."""

    protocol = ("vault",)

    def __init__(self, url, **options):
        super().__init__(**options)
        self.url = url

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"url": url}

    @classmethod
    def _strip_protocol(cls, path):
        return re.sub(r"^vault://.*@host", "", str(path))

    def find(self, *given, **options):
        if PASSWORD not in self.url:
            raise PermissionError(f"login failed for {self.url}")
        return super().find(*given, **options)


fsspec.register_implementation("vault", Vault, clobber=True)


def holders(folder, *secrets):
    """The names of the files that hold any of them, or have one in their path."""
    found = []
    for path in filter(lambda each: each.is_file(), folder.rglob("*")):
        content = str(path.relative_to(folder)).encode() + path.read_bytes()
        if zipfile.is_zipfile(path):
            content += b"".join(map((archive := zipfile.ZipFile(path)).read, archive.namelist()))
        found += [path.name] * any(secret.encode() in content for secret in secrets)
    return found


def test_a_run_keeps_its_secrets_in_one_private_file_and_resumes_with_them(tmp_path, monkeypatch):
    url = f"vault://ann:{PASSWORD}@host{tmp_path}/mirror"
    monkeypatch.setattr(sys, "argv", ["train.py", "--mirror", url, f"--key={KEY}", "--wandb-token", "t0k3n"])
    run = train_small(tmp_path / "run", CLIENT, {"run.mirror": url}, api_key=KEY, max_tokens=12345)
    vmpo.resume(run, {"run.total_steps": 400, "env.kwargs.api_key": "right-again"}, quiet=True)
    vmpo.resume(run, {"run.total_steps": 500}, quiet=True)
    assert holders(tmp_path, KEY, PASSWORD, "right-again", "t0k3n") == [".secrets.json"]
    assert (run / ".secrets.json").stat().st_mode & 0o777 == 0o600
    assert last_line(tmp_path / "mirror")["env_steps"] >= 500
    assert "12345" in (run / "config.toml").read_text()
    assert vmpo.evaluate(run, 1, checkpoint="best")["return_mean"] == 3
    assert vmpo.load_config(run / "config.toml").env.kwargs["api_key"] == "right-again"
    assert not list(run.glob("checkpoints/former*"))  # a new key is no new env


def test_from_the_mirror_the_secrets_are_asked_for_by_name(tmp_path):
    url = f"vault://ann:{PASSWORD}@host{tmp_path}/mirror"
    shutil.rmtree(train_small(tmp_path / "run", CLIENT, {"run.mirror": url}, api_key=KEY))
    assert vmpo.load_policy(url).env_steps >= 300
    with pytest.raises(InputError, match=r"Give it again with --env\.kwargs\.api_key"):
        vmpo.evaluate(url)
    assert vmpo.evaluate(url, 1, overrides={"env.kwargs.api_key": KEY})["return_mean"] == 3
    vmpo.resume(url, {"run.dir": tmp_path / "run", "run.total_steps": 400, "env.kwargs.api_key": KEY}, quiet=True)
    assert last_line(tmp_path / "mirror")["env_steps"] >= 400
    assert holders(tmp_path, KEY, PASSWORD) == [".secrets.json"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", *small_flags(CLIENT), "--env.kwargs.api_key", "wrong-5b8a"],
        ["train", *small_flags(CLIENT), "--env.kwargs", "api_key='x', server='db://ann:wrong-5b8a@host'"],
        ["train", *small_flags(CLIENT), "--env.kwargs", "api_key='x', server='https://host/?a=1&token=wrong-5b8a'"],
        ["train", *small_flags(), "--env.wrappers", "[{path = 3, kwargs = {Password = 'wrong-5b8a'}}]"],
        ["train", *small_flags(), "--run.mirror", "vault://ann:wrong-5b8a@host/mirror"],
        ["train", *small_flags(), "--run.dir", "vault://ann:wrong-5b8a@host/run"],
        ["train", *small_flags(), "--env.kwargs", "api_key=wrong-5b8a"],
        ["eval", "vault://ann:wrong-5b8a@host/mirror"],
    ],
    ids=lambda arguments: arguments[-1],
)
def test_no_message_holds_a_secret(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*map(str, arguments), *["--cluster.backend", "inline"] * (arguments[0] == "train")]) in (1, 2)
    assert "wrong-5b8a" not in (printed := "".join(capsys.readouterr()))
    assert "error" in printed


def test_a_traceback_in_python_holds_no_secret(tmp_path):
    key = "wrong-3c7e"
    with pytest.raises(RuntimeError) as raised:
        train_small(tmp_path, CLIENT, api_key=key)
    assert key not in (printed := "".join(traceback.format_exception(raised.value)))
    assert "rejects ***" in printed


def test_a_comparison_holds_no_secret_and_goes_on(tmp_path, capsys):
    flags = small_flags(CLIENT, {"cluster.backend": "inline", "run.mirror": f"vault://a:{PASSWORD}@host{tmp_path}/m"})
    command = ["compare", "--out", tmp_path / "out", *flags, "--vary", f"env.kwargs.api_key={KEY},right-9e7d"]
    assert [main(list(map(str, [*command, "--seeds", seeds]))) for seeds in (1, 2)] == [0, 0]
    assert holders(tmp_path, KEY, "right-9e7d", PASSWORD) == [".secrets.json"] * 4
    assert KEY not in "".join(capsys.readouterr())


def test_the_secrets_file_cannot_change_anything_else(tmp_path):
    run = train_small(tmp_path, CLIENT, api_key=KEY)
    (run / ".secrets.json").write_text(json.dumps([{"at": ["env", "id"], "value": "os:abort"}]))
    assert vmpo.load_config(run / "config.toml").env.id == CLIENT


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("apiKey", "abc", "***"),
        ("X-Auth-Token", "abc", "***"),
        ("token", "hf_4f9c1", "***"),
        ("api_token", 123456, "***"),
        ("api_keys", ["abc", "def"], ["***", "***"]),
        ("credentials", {"user": "ann", "key": "abc"}, {"user": "***", "key": "***"}),
        ("dbpassword_2", "abc", "***"),
        ("dsn", "host=h password=abc user=ann", "host=h password=*** user=ann"),
        ("url", "ftp://ann@work.org:abc@host/x", "ftp://ann@work.org:***@host/x"),
        ("url", "https://ghp_0123456789abcdef@host/x", "https://***@host/x"),
        ("url", "http://host:8080?mail=ann@work.org", None),
        ("player_token", "X", None),
        ("secret", "apple", None),
        ("max_tokens", 4096, None),
        ("compass", "north-7", None),
        ("db_password", 1234, "***"),
        ("aws_secret_access_key", "abc", "***"),
        ("url", "ftp://ann:a@b:c@host:21/x", "ftp://ann:***@host:21/x"),
        ("url", "https://host/x?sig=abc&level=2", "https://host/x?sig=***&level=2"),
        ("url", "http://host:8080/ann@work", None),
        ("key", "position", None),
        ("goal_key", "position", None),
        ("pad_token", "<pad>", None),
        ("token", 3, None),
        ("use_secret", True, None),
        ("password_file", "secrets.txt", None),
    ],
)
def test_only_what_is_plainly_a_secret_is_hidden(name, value, shown):
    from vmpo.redaction import hidden

    assert hidden({"kwargs": {name: value}}) == {"kwargs": {name: shown or value}}
