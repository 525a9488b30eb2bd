import io
import subprocess
import sys

import pytest

from kram_cli.core.errors import KramError
from kram_cli.core.wording import guessed
from kram_cli.report.terminal import Terminal, plain, suggestion


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    Terminal().result({}, plain("é 性"))
    assert sys.stdout.buffer.getvalue().strip() == b"\xe9 \\u6027"


def test_a_suggested_command_stands_alone_and_runs_as_printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    names = ["it's [a] $file", "a" * 90, "two\nlines\x1b", "性"]
    error = KramError("Run:", ["printf", "%s|", *names])
    Terminal().result({}, suggestion(error.message, error.command))
    Terminal().error(error.message, error.command)
    for text in (*capsys.readouterr(), str(error)):
        _, line = text.splitlines()
        assert line.startswith("  printf ")
        assert subprocess.check_output(["bash", "-c", line], text=True).split("|")[:-1] == names


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ((2, 0.7), "'a' can be guessed 85% of the time. Chance is 50%."),
        ((4, -0.1, 0.6), "'a' could be guessed 70% of the time, and now 25%. Chance is 25%."),
        ((None, 0.36), "36% of the variance in 'a' can be predicted. Chance is 0%."),
    ],
)
def test_leakage_is_told_against_chance(arguments, sentence):
    assert guessed("a", *arguments) == sentence
