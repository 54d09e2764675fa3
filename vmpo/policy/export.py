"""A policy as an ONNX file that needs nothing else."""

import io
import json
import logging
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vmpo.errors import InputError
from vmpo.networks.modes import own_modes
from vmpo.policy.standalone import Standalone
from vmpo.policy.trained import Policy
from vmpo.system.files import write_atomically

_LIBRARIES = (str(Path(__file__).parents[1]) + "/", str(Path(torch.__file__).parent) + "/", "<")


def export(policy: Policy, path: Path) -> None:
    """The inputs are as in `Standalone.inputs`. The outputs are `actions`, and with a core `next_state`."""
    if path.suffix != ".onnx":
        raise InputError(f"the file's name must end in .onnx, unlike {path}")
    if not find_spec("onnxscript"):
        raise InputError("export needs onnx and onnxscript. Install vmpo's export extra")
    module, encoder = Standalone(policy.agent, policy.spaces).eval(), policy.config.policy.encoder
    try:
        model = _traced(module)
    except Exception as error:  # each stage of the exporter has errors of its own
        if not encoder:
            raise
        raise InputError(f"policy.encoder: {encoder} cannot be exported to ONNX: {_reason(error)}") from None
    _strip_notes(model)
    model.metadata_props.add(key="vmpo.inputs", value=json.dumps(module.inputs()))
    write_atomically(path, model.SerializeToString())


@own_modes(learning=True)  # a tracer cannot work in inference mode
def _traced(module: Standalone) -> Any:
    example: dict[str, Tensor] = {
        name: torch.zeros(2, *each["shape"], dtype=getattr(torch, each["dtype"]))
        for name, each in module.inputs().items()
    }
    with _quietly():
        program = torch.onnx.export(
            module,
            kwargs={"inputs": example},
            input_names=list(example),
            output_names=["actions", "next_state"] if "state" in example else ["actions"],
            dynamic_shapes={"inputs": {name: {0: "batch"} for name in example}},
            verbose=False,
        )
    assert program is not None
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on its own workings, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _reason(error: BaseException) -> str:
    """The first line of the cause, and the user's own line if the cause has one."""
    cause = error.__cause__ or error
    if "inferred a static shape" in str(cause):  # torch names no line for this
        return "it fixes the size of the batch, as a loop over the rows does"
    frames = [frame for frame in traceback.extract_tb(cause.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    where = [f"\n{frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:]]
    return "".join([str(cause).strip().partition("\n")[0][:200], *where])


def _strip_notes(message: Any) -> None:
    """The exporter notes where each node came from, with this machine's paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _strip_notes(inner)
