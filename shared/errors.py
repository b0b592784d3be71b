"""The failures that the program expects and explains."""


class UserError(Exception):
    """Something that only the user can put right. The message names the cause and the cure; the exit status is 2."""


class Damaged(Exception):
    """A published folder no longer matches its manifest."""


class CrashLoop(Exception):
    """The supervisor has given up on a service that keeps crashing."""


class Diverged(UserError):
    def __init__(self, symptom: str) -> None:
        super().__init__(f"Training diverged: {symptom}. Start a new run with a lower train.lr.")
