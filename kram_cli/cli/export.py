"""`kram export`."""

from typing import Annotated

from typer import Argument

from kram_cli.cli import options
from kram_cli.core.errors import KramError


@options.grouped
def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A .kram file, from `kram fit`.")],
    output: Annotated[str, options.option("FILE.onnx", "The file to write.", "--output", "-o")],
    force: options.Force = False,
    *,
    run: options.PrintOptions,
) -> None:
    """Write a model as an ONNX graph, to serve it without Python.

    The input is `embedding` and the output is `erased`, both float32 of shape (any, width).

    Example: kram export emb.kram -o eraser.onnx
    """
    terminal = run.start()
    if not output.lower().endswith(".onnx"):
        raise KramError("kram exports only ONNX. Give -o a name that ends in .onnx.")
    from kram_cli.adapters import onnx_graph
    from kram_cli.erasers.eraser import load
    from kram_cli.io import check_output, safe_name, write_bytes
    from kram_cli.report.terminal import plain

    eraser = load(model)
    check_output(output, force=force, inputs=[model])
    graph, difference = onnx_graph.export(eraser, safe_name(model))
    write_bytes(output, graph, force=force, private_as=[model])
    facts = {
        "output": safe_name(output),
        "model": eraser.fingerprint,
        "width": eraser.width,
        "opset": onnx_graph.OPSET,
        "checked_rows": onnx_graph.TRIAL_ROWS,
        "largest_difference": difference,
    }
    summary = (
        f"Wrote {safe_name(output)}, for rows of width {eraser.width:,}. "
        f"On {onnx_graph.TRIAL_ROWS} trial rows it is within {difference:.1g} of the model."
    )
    terminal.result(facts, plain(summary))
