"""Choosing a fetcher, and calling it whichever way it was written."""

import secrets
from collections.abc import Iterable
from typing import Any

from ....calling import call
from ....errors import WorkbenchError
from ..errors import AccessDeniedError, BadLocationError, DataAccessError, SourceNotFoundError, TransientError
from ..files import disk_errors
from ..locations import redact
from ..partial import PartialFile
from ..retries import with_retries
from .base import AssetFetcher, ResumingFetcher, fetch_either_way
from .cloud import BlobFetcher, GcsFetcher, S3Fetcher
from .http import HttpFetcher

_CUSTOM_ATTEMPTS = 3


def remote_fetchers(credential: Any = None) -> list[AssetFetcher]:
    return [BlobFetcher(credential), S3Fetcher(), GcsFetcher(), HttpFetcher()]


def choose_fetcher(fetchers: Iterable[AssetFetcher], uri: str) -> AssetFetcher:
    for fetcher in fetchers:
        if fetcher.can_handle(uri):
            return fetcher
    raise BadLocationError(
        f"No fetcher handles {redact(uri)}. Use https, az, abfss, s3, gs, file or a path, or add one to `fetchers`."
    )


def is_built_in(fetcher: object) -> bool:
    """Whether it fetches our way, as a subclass does until it overrides a fetch method."""
    return all(getattr(type(fetcher), name, None) is vars(ResumingFetcher)[name] for name in ("fetch", "fetch_to_file"))


def has_own_addresses(fetcher: object) -> bool:
    """Whether an operator wrote its `can_handle`, and so chose which addresses it opens to agents."""
    return _is_custom(fetcher, "can_handle")


def _is_custom(fetcher: object, method_name: str) -> bool:
    method = getattr(fetcher, method_name, None)
    return method is not None and not getattr(method, "__module__", "").startswith(f"{__package__}.")


async def version_of(fetcher: AssetFetcher, uri: str) -> str | None:
    # A subclass that fetches in its own way may refuse what our check of the source would let through.
    if not is_built_in(fetcher) and not _is_custom(fetcher, "current_version"):
        return None
    try:
        return await call(fetcher.current_version, uri)
    except WorkbenchError:
        raise
    except Exception as error:  # An operator's fetcher can raise anything.
        raise _translated(fetcher, uri, error) from error


async def download(fetcher: AssetFetcher, uri: str, partial: PartialFile) -> None:
    """Leave the whole file at `partial.path`. Raises `DataAccessError`."""
    if isinstance(fetcher, ResumingFetcher) and is_built_in(fetcher):
        await fetcher.complete(uri, partial)
        return
    try:
        await with_retries(lambda: _ask_custom(fetcher, uri, partial), redact(uri), attempts=_CUSTOM_ATTEMPTS)
    except BaseException:
        partial.discard()
        raise


async def _ask_custom(fetcher: AssetFetcher, uri: str, partial: PartialFile) -> None:
    to_file = getattr(type(fetcher), "fetch_to_file", None)
    # A path of its own, because an abandoned attempt's thread may still write to the one that it was given.
    target = partial.path.with_name(f"{secrets.token_hex(4)}-{partial.path.name}")
    try:
        with disk_errors(partial.folder.parent):
            partial.clear()
            if to_file in (None, AssetFetcher.fetch_to_file, ResumingFetcher.fetch_to_file):
                await fetch_either_way(fetcher.fetch, uri, target)
            else:
                await call(fetcher.fetch_to_file, uri, target)
    except WorkbenchError:
        raise
    except Exception as error:  # An operator's fetcher can raise anything.
        raise _translated(fetcher, uri, error) from error
    if not target.is_file():
        raise DataAccessError(
            f"{type(fetcher).__name__}.fetch wrote no file, and returned no bytes, for {redact(uri)}."
        )
    target.replace(partial.path)
    if partial.path.is_symlink() or partial.path.stat().st_nlink > 1:
        await partial.detach()


def _translated(fetcher: AssetFetcher, uri: str, error: Exception) -> DataAccessError:
    reason = f"{type(fetcher).__name__} raised {type(error).__name__}: {error}"
    for built_in, ours in (
        (FileNotFoundError, SourceNotFoundError),
        (PermissionError, AccessDeniedError),
        (ValueError | LookupError | TypeError, BadLocationError),
    ):
        if isinstance(error, built_in):
            return ours(f"Could not fetch {redact(uri)}: {reason}")
    return TransientError(reason)
