"""The error that a user can fix, and the exit codes."""

from enum import IntEnum


class KramError(Exception):
    """Bad usage or input. The message names the cause and the fix."""


class ExitCode(IntEnum):
    """What a script may rely on; 0 means done, with any gate passed."""

    FAULT = 1
    BAD_INPUT = 2
    GATE_FAILED = 3
    GATE_UNDECIDED = 4
