"""Errors whose message is meant for the user. It names the cause and, if there is one, the way out."""


class InputError(ValueError):
    """Bad input, which the user can put right."""


class NotFoundError(InputError):
    """No such scan, label, model or account."""


class ConflictError(InputError):
    """The name is taken by something else."""


class ArchiveError(ConnectionError):
    """The DICOMweb archive is down, or refused us."""
