"""The error that a user can put right."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and is shown as it stands."""
