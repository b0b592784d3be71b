"""The failures that the program expects and explains."""

from pathlib import Path


class UserError(Exception):
    """Something that only the user can put right. The message names the cause and the cure; the exit status is 2."""


class Damaged(UserError):
    """A published folder no longer matches its manifest."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding}. Restore it, or choose another.")
        self.finding = finding


class DiskFull(UserError):
    def __init__(self, path: Path, num_bytes: int, more: str = "") -> None:
        need = f" It needs {megabytes(num_bytes)}." if num_bytes else ""
        super().__init__(
            f"The disk is full: cannot write {path}.{need}{more} Free some room and run the command again."
        )
        self.path, self.num_bytes = path, num_bytes


class CrashLoop(Exception):
    """The supervisor has given up on a service that keeps crashing."""


class Diverged(UserError):
    def __init__(self, symptom: str) -> None:
        super().__init__(f"Training diverged: {symptom}. Start a new run with a lower train.lr.")


def megabytes(num_bytes: int) -> str:
    return f"{max(num_bytes / 1e6, 0.1):,.1f} MB"
