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
        text = "episodes cut at the step limit: {cut:,}; ended by a fault, and played again: {faults:,}"
        lines.append(text.format_map(result))
    if "stochastic" in result:
        lines.append(f"sampled actions score far higher than the most likely: {_described(result['stochastic'])}")
    if "video" in result:
        lines.append("wrote {video}: one more episode, with a return of {video_return:,.2f}".format_map(result))
    return "\n".join(lines)


def _described(score: dict[str, Any]) -> str:
    parts = [_SCORE.format_map(score)]
    for key, mean in score["info"].items():
        share = score["info_share"].get(key, 1)
        parts.append(f"{key} {mean:.4g}" + f" (in {share:.0%} of episodes)" * (share < 1))
    return ", ".join(parts)
