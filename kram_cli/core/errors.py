"""The error that a user can fix, and the exit codes."""

from enum import IntEnum


class ExitCode(IntEnum):
    """What a script may rely on; 0 means done, with any gate passed."""

    FAULT = 1
    BAD_INPUT = 2
    GATE_FAILED = 3
    GATE_UNDECIDED = 4


GATE_CODES = {"pass": 0, "fail": ExitCode.GATE_FAILED, "inconclusive": ExitCode.GATE_UNDECIDED}
"""By verdict."""


class KramError(Exception):
    """Bad usage or input, or a gate not passed. The message names the cause and the fix."""

    exit_code = ExitCode.BAD_INPUT


class TransientError(KramError):
    """A failure of the disk, the network or a worker: the same command may work later."""


class GateFailed(KramError):
    exit_code = ExitCode.GATE_FAILED


class GateUndecided(KramError):
    exit_code = ExitCode.GATE_UNDECIDED
