"""The error that a user can fix, and the exit codes."""

from collections.abc import Sequence
from enum import IntEnum

from kram_cli.core.wording import shell_line


class ExitCode(IntEnum):
    """What a script may rely on; 0 means done, with any gate passed."""

    FAULT = 1
    BAD_INPUT = 2
    GATE_FAILED = 3
    GATE_UNDECIDED = 4


GATE_CODES = {"pass": 0, "fail": ExitCode.GATE_FAILED, "inconclusive": ExitCode.GATE_UNDECIDED}


class KramError(Exception):
    """Bad usage or input, or a gate not passed. The message names the cause and the fix.

    `command` holds the words of a command that mends it, which is printed under the message.
    """

    exit_code = ExitCode.BAD_INPUT

    def __init__(self, message: str, command: Sequence[str] = ()) -> None:
        super().__init__(f"{message}\n  {shell_line(command)}" if command else message)
        self.message = message
        self.command = tuple(command)


class TransientError(KramError):
    """A failure of the disk, the network or a worker: the same command may work later."""


class GateFailed(KramError):
    exit_code = ExitCode.GATE_FAILED


class GateUndecided(KramError):
    exit_code = ExitCode.GATE_UNDECIDED
