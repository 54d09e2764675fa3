"""Arguments in, exit status out. Each command imports what it needs, so that help and mistakes are quick."""

import argparse
import json
import math
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn

from vmpo import __version__
from vmpo.config.flags import keys_help, split_flags
from vmpo.config.loading import KEYS, PRESETS, canonical, load_config, whole_number
from vmpo.config.paths import local_path
from vmpo.errors import InputError, RunError, Stopped, say
from vmpo.redaction import command_line
from vmpo.system.console import forgiving_console, output_to_stderr

_MAX_EPISODES = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        return arguments.run(arguments) or 0
    except InputError as error:
        return _report(f"error: {error}", 2)
    except RunError as error:
        return _report(f"error: {error}", 1)
    except Stopped as stop:
        return _report(str(stop), 128 + stop.signal_number)
    except KeyboardInterrupt:
        return _report("stopped", 128 + signal.SIGINT)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    overrides, rest = split_flags(argv)
    arguments, unknown = _parser().parse_known_args(rest)
    if unknown and unknown[0].startswith("--") and arguments.takes_keys:
        canonical(unknown[0][2:].partition("=")[0])  # names the key that was meant
    if unknown or (overrides and not arguments.takes_keys):
        raise InputError(f"{arguments.command} does not take {unknown[0] if unknown else '--' + next(iter(overrides))}")
    arguments.overrides, arguments.typed = overrides, ["vmpo", *argv]
    return arguments


@forgiving_console()
def _report(message: str, status: int) -> int:
    say(f"vmpo: {message}", sys.stderr)
    return status


def _train(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from vmpo.training.launch import train

    train(config)


def _resume(arguments: argparse.Namespace) -> None:
    from vmpo.training.launch import resume

    resume(arguments.run_dir, arguments.overrides, trust=arguments.trust)


def _eval(arguments: argparse.Namespace) -> None:
    from vmpo.policy.wording import in_words

    with output_to_stderr() if arguments.json else nullcontext():
        result = _result(arguments)
    if arguments.json:
        print(json.dumps(result), flush=True)
    else:
        say(in_words(result))


def _result(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.video:
        from vmpo.policy.renderer import choose_renderer

        choose_renderer()
    from vmpo.policy.evaluation import policy_for, result_of

    limit = {} if arguments.max_steps is None else {"eval.max_steps": arguments.max_steps}
    policy = policy_for(arguments.run_dir, arguments.checkpoint, arguments.overrides | limit, arguments.trust)
    how, filmed = (arguments.seed, arguments.task, arguments.stochastic or policy.config.eval.stochastic), {}
    if arguments.video:
        from vmpo.policy.video import film

        filmed = {"video": str(arguments.video), "video_return": film(policy, arguments.video, *how)}
    return result_of(policy, arguments.episodes, *how) | filmed


def _export(arguments: argparse.Namespace) -> None:
    from vmpo.policy.evaluation import policy_for
    from vmpo.policy.export import export

    policy = policy_for(arguments.run_dir, arguments.checkpoint, arguments.overrides, arguments.trust, makes_env=False)
    export(policy, arguments.file)
    print(f"wrote {arguments.file}")


def _compare(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from vmpo.studies.compare import compare

    how = (arguments.threshold, command_line(arguments.typed), arguments.parallel)
    try:
        compare(config, arguments.vary, arguments.seeds, arguments.out, *how)
    except Stopped as stop:
        raise Stopped(stop.signal_number, "stopped. The same command goes on from here") from None


def _plot(arguments: argparse.Namespace) -> None:
    from vmpo.studies.plot import plot

    plot(arguments.runs, arguments.out, arguments.metric)
    print(f"wrote {arguments.out}")


def _list(arguments: argparse.Namespace) -> None:
    from vmpo.studies.run_list import list_runs

    say(list_runs(arguments.folder))


def _smoke(_: argparse.Namespace) -> int:
    from vmpo.smoke import smoke

    return 0 if smoke() else 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`")


def _path(text: str) -> Path:
    try:
        return local_path(text, "it")
    except InputError as error:  # argparse shows the message only of an `ArgumentTypeError`
        raise argparse.ArgumentTypeError(str(error)) from None


def _whole(least: int, most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        with suppress(ValueError):
            if least <= (number := whole_number(text)) <= most:
                return number
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from {least:,} to {most:,}")

    return count


def _finite(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"{text} is not a finite number")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="vmpo", description="Large-batch V-MPO, distributed with Ray.")
    parser.add_argument("--version", action="version", version=f"vmpo {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(run: Callable[..., int | None], summary: str, keys: str = "") -> argparse.ArgumentParser:
        """`keys` is the help on the config keys that it takes, if any."""
        added = commands.add_parser(
            run.__name__.lstrip("_"),
            help=summary,
            description=summary,
            epilog=keys,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        added.set_defaults(run=run, takes_keys=bool(keys))
        return added

    command(_smoke, "test this installation on one node")
    train = command(_train, "train a new run", keys_help())
    resume = command(_resume, "continue a run from its newest checkpoint", keys_help())
    evaluate = command(_eval, "score a run's policy", "Any --env.KEY or --eval.KEY changes how it is scored.")
    export = command(_export, "write a run's policy as ONNX", "--policy.encoder PATH says where its encoder is now.")
    compare = command(_compare, "compare sync with async, or any other settings", keys_help())
    plot = command(_plot, "draw the curves of runs or comparisons, live ones too; seeds share a mean and a band")
    listing = command(_list, "show the runs under a folder, with their env, steps, score and how each ended")

    for each in (train, compare):
        each.add_argument("config", nargs="?", metavar="CONFIG", help=f"a TOML file, or a preset: {', '.join(PRESETS)}")
    for each in (resume, evaluate, export):
        each.add_argument("run_dir", metavar="RUN", help="a run folder, or the URL of its mirror")
        each.add_argument("--trust", action="store_true", help="let a run from elsewhere call the code that it names")
    for each in (evaluate, export):
        each.add_argument("--checkpoint", default="newest", help="newest (the default), best, or a file's name or path")
    evaluate.add_argument("--episodes", type=_whole(1, _MAX_EPISODES), default=10, metavar="N", help="default 10")
    evaluate.add_argument("--seed", type=_whole(0, 2**63), default=0, metavar="S", help="default 0")
    evaluate.add_argument(
        "--max-steps",
        "--max_steps",
        type=_whole(0, 10**12),
        metavar="N",
        help=KEYS["eval.max_steps"].description,
    )
    evaluate.add_argument("--stochastic", action="store_true", help="sample the actions, not take the most likely")
    evaluate.add_argument("--task", metavar="NAME", help="score or film only this one of env.tasks")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--video", type=_path, metavar="FILE", help="film one more episode, as .mp4 or .gif")
    export.add_argument("file", type=_path, metavar="FILE.onnx")
    compare.add_argument("--out", type=_path, required=True, metavar="DIR", help="for the runs and the report")
    compare.add_argument("--seeds", type=_whole(1, 1000), default=3, metavar="N", help="in each arm; default 3")
    compare.add_argument("--vary", action="append", metavar="KEY=A,B", help="repeatable; default sync.mode=sync,async")
    compare.add_argument("--threshold", type=_finite, metavar="R", help="report the time to this evaluation return")
    compare.add_argument(
        "--parallel", type=_whole(1, 1000), default=1, metavar="N", help="runs at once, on equal shares; default 1"
    )
    plot.add_argument("runs", type=_path, nargs="+", metavar="RUN", help="a run's folder, or a comparison's")
    plot.add_argument("--metric", default="", metavar="NAME", help="any logged metric; by default the return")
    plot.add_argument("--out", type=_path, required=True, metavar="FILE.png")
    listing.add_argument("folder", type=_path, nargs="?", default=Path("runs"), metavar="FOLDER", help="default runs")
    return parser
