"""Errors that the user can fix. Each message is one line, with the cause and the fix."""


class InputError(Exception):
    """An invalid flag, setting or file."""


class EnvironmentSetupError(InputError):
    """The cause is the machine or the installation, and not the input."""


def summarize_exception(error: BaseException) -> str:
    """The first line of a library's message, to quote in one of ours."""
    return str(error).strip().split("\n")[0].rstrip(".:") or type(error).__name__


def raise_if_import_error(error: BaseException) -> None:
    """If `error` was caused by a failed import, blame the installation, not a file or the hub."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    if any(isinstance(link, ImportError) for link in chain):
        raise EnvironmentSetupError(
            f"a package failed to import ({summarize_exception(chain[-1])}); repair the install."
            " Often, torchvision or torchaudio was built for another torch: uninstall them"
        ) from None
