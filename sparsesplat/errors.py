"""The errors that stop a command with a message and no traceback."""


class SparsesplatError(Exception):
    """A problem the user can put right. The message names the cause and the remedy."""


class UsageError(SparsesplatError):
    """Options that are out of range or contradict each other."""
