"""Commands that make, renew and check a cluster's certificates."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cyclopts import App

from hetcdc import credentials
from hetcdc.errors import BadState


def init(
    folder: Path, /, *, authority: Path | None = None, days: int = credentials.DEFAULT_DAYS, if_missing: bool = False
) -> None:
    """Make a certificate authority, and the certificate that the cluster's services and clients share.

    Parameters
    ----------
    folder
        Where they go. Pass it to --credentials.
    authority
        Use the ca.crt and ca.key in this folder, and make no authority. Its key is not copied.
    days
        How long the certificate is valid.
    if_missing
        Succeed, and change nothing, if the folder has credentials already.
    """
    if if_missing and credentials.has_credentials(folder):
        print(f"{folder} has credentials already, {_validity(folder)}.")
        return
    credentials.create_credentials(folder, authority, days)
    credentials.choose_credentials(folder, insecure=False)  # an authority may have constraints that exclude us
    print(f"Wrote credentials to {folder}, {_validity(folder)}.")
    print("Copy ca.crt, tls.crt and tls.key to each machine, and keep ca.key apart.")


def renew(folder: Path, /, *, authority: Path | None = None, days: int = credentials.DEFAULT_DAYS) -> None:
    """Extend the certificates. The keys stay, so members with old and new ones work together.

    Parameters
    ----------
    folder
        The credentials.
    authority
        The folder with ca.crt and ca.key, if ca.key is kept apart.
    days
        How long the certificate is valid, from now.
    """
    credentials.renew_credentials(folder, authority, days)
    print(f"Renewed the credentials in {folder}, {_validity(folder)}.")
    print("Copy ca.crt and tls.crt to each machine, and restart its services.")


def check(folder: Path, /, *, days: int = 0) -> None:
    """Say until when credentials are valid. Fail if a cluster could not use them.

    Parameters
    ----------
    folder
        The credentials.
    days
        Fail too if they expire within this many days.
    """
    credentials.choose_credentials(folder, insecure=False)
    if (credentials.expiry_of(folder) - datetime.now(UTC)) / timedelta(days=1) < days:
        raise BadState(f"the credentials in {folder} are only {_validity(folder)}; run `hetcdc credentials renew`")
    print(f"The credentials in {folder} are {_validity(folder)}.")


def _validity(folder: Path) -> str:
    return f"valid until {credentials.expiry_of(folder):%Y-%m-%d}"


def commands(sort_key: int) -> App:
    app = App("credentials", "Make and renew the certificates that lock a cluster.", sort_key=sort_key)
    for order, command in enumerate((init, renew, check)):
        app.command(command, sort_key=order)
    return app
