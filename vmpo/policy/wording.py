"""An evaluation's result, in words."""

from typing import Any

_SCORE = (
    "return {return_mean:,.2f} ± {return_std:,.2f} (from {return_min:,.2f} to {return_max:,.2f}), "
    "length {length_mean:,.0f}, episodes {episodes:,}"
)


def in_words(result: dict[str, Any]) -> str:
    """`result` is what `vmpo eval --json` prints."""
    lines = [f"{_described(result)}, after {result['env_steps']:,} steps of training"]
    lines += [f"  {name}: {_described(own)}" for name, own in result.get("tasks", {}).items()]
    if result["cut"] or result["faults"]:
        lines.append("episodes cut at the step limit: {cut:,}; ended by a fault: {faults:,}".format_map(result))
    return "\n".join(lines)


def _described(score: dict[str, Any]) -> str:
    return _SCORE.format_map(score) + "".join(f", {key} {mean:.4g}" for key, mean in score["info"].items())
