"""An eraser as one ONNX graph: traced from the code that `transform` runs, then checked by it."""

import logging
import warnings
from importlib.util import find_spec

import numpy as np
import torch

from kram_cli.adapters.torch_module import EraserModule
from kram_cli.core.errors import KramError
from kram_cli.core.runtime import thread_count
from kram_cli.erasers.eraser import Eraser
from kram_cli.erasers.stages import Cell

OPSET = 18
TRIAL_ROWS = 512
_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")
_MOST_BYTES = 2 * 10**9  # of a protocol buffer
_TOLERANCE = 2e-3  # of the RMS scale: the noise's waves magnify float32's rounding a thousand times
_FLIPS = 0.01  # the share of rows that rounding may put on the other side of a cell's boundary


def export(eraser: Eraser, name: str) -> tuple[bytes, float]:
    """Return the graph, and its largest difference from the model, whose `name` is for messages."""
    if eraser.hashes_rows:
        raise KramError(
            f"{name} draws its noise from a hash of each row's bits, as kram did up to 0.2, and "
            "ONNX cannot compute that. Refit it with this version of `kram fit`, and erase the "
            "index again with the new model."
        )
    if missing := [library for library in _LIBRARIES if not find_spec(library)]:
        raise KramError(f"Exporting needs {', '.join(missing)}. Install the extra kram-cli[onnx].")
    if sum(t.nbytes for stage in eraser.stages for t in stage.tensors().values()) > _MOST_BYTES:
        raise KramError(f"{name} is over the 2 GB that an ONNX file holds. Refit fewer --layers.")
    rows = _trial_rows(eraser)
    graph = _trace(eraser, rows[:8])
    return graph, check(graph, eraser, rows)


def _trace(eraser: Eraser, rows: np.ndarray) -> bytes:
    import onnx

    # The exporter's warnings are about torch's internals. `check` tests the graph instead.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                EraserModule(eraser).eval(),
                (torch.from_numpy(rows),),
                input_names=["embedding"],
                output_names=["erased"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    model = program.model_proto
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")  # stack traces, with the exporting machine's paths
    onnx.helper.set_model_props(model, {"kram_model": eraser.fingerprint})
    return model.SerializeToString()


def _trial_rows(eraser: Eraser) -> np.ndarray:
    """Return noise about the mean, its erased form and a zero row. A model holds no real row."""
    rng = np.random.default_rng(0)
    sizes = np.geomspace(0.1, 3, TRIAL_ROWS // 2)[:, None] * float(eraser.statistics.scale)
    noise = eraser.statistics.mean.numpy() + sizes * rng.standard_normal((len(sizes), eraser.width))
    noise[-1] = 0
    return np.vstack([noise, eraser.transform(noise)], dtype=np.float32)


def check(data: bytes, eraser: Eraser, rows: np.ndarray) -> float:
    """Return the graph's largest difference from the eraser. Raise if it is more than rounding."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    found = np.vstack([session.run(None, {"embedding": x})[0] for x in (rows[:1], rows[1:])])
    wanted = eraser.transform(rows)
    gaps = np.abs(found - wanted)
    allowed = _TOLERANCE * float(eraser.statistics.scale) + 4 * np.spacing(np.abs(wanted))
    same = (gaps <= allowed).all(1)
    flips = _FLIPS if any(isinstance(stage, Cell) for stage in eraser.stages) else 0
    if (~same).mean() > flips or not np.isfinite(found).all():
        raise KramError(
            f"The graph differs from the eraser on {(~same).sum()} of {len(rows)} trial rows, by "
            f"up to {gaps.max():.3g}, so it was not written. Upgrade torch, "
            f"{', '.join(_LIBRARIES)}, or serve the model from Python."
        )
    return float(gaps[same].max())
