import io
import sys

from kram_cli.report.terminal import Terminal, plain


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    Terminal().result({}, plain("é 性"))
    assert sys.stdout.buffer.getvalue().strip() == b"\xe9 \\u6027"
