"""From a reference to a cached file."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from ...calling import call, close_quietly
from ...errors import WorkbenchError
from ...kernel.extensions.data_references import parse_reference
from .artifact_resolvers import ArtifactResolver, SearchIndexArtifactResolver
from .cache import FileCache
from .catalog_view import CatalogView
from .errors import AccessDeniedError, BadLocationError, DataAccessError
from .fetchers import AssetFetcher, BlobFetcher, LocalFileFetcher
from .fetchers.dispatch import choose_fetcher, has_own_addresses, remote_fetchers
from .files import digest
from .locations import is_beneath, local_path, real_path, redact, scheme_of
from .scope import Scope, current_scope

MAX_REFERENCE_CHARACTERS = 4096


class DataLakeDataManager:
    """Finds files in a catalog, fetches them, and keeps them in a disk cache.

    A server makes its own, or calls `SessionConfig.data_manager_factory`; either way the manager then uses the
    server's cache, catalog and fetchers, and reaches only what the server allows and `allowed_local_roots`.
    By itself it reaches any URL and, without roots, any path.

    `catalog` is a `CodeExecutionServer`, or the path of a `catalog.yaml`.
    """

    def __init__(
        self,
        allowed_local_roots: Iterable[Path | str] | None = None,
        extra_fetchers: Iterable[AssetFetcher] | None = None,
        credential: Any = None,
        artifact_resolver: ArtifactResolver | None = None,
        *,
        catalog: Any = None,
        cache_dir: Path | str | None = None,
        max_cache_mb: float | None = None,
    ) -> None:
        self._local = LocalFileFetcher(allowed_local_roots)
        self._own_fetchers = list(extra_fetchers or ())
        self._credential = credential
        self._resolver = artifact_resolver
        self._catalog = None if catalog is None else CatalogView(catalog)
        self._blob = [] if credential is None else [BlobFetcher(credential)]
        self._remote = remote_fetchers()
        folder = Path(cache_dir or Path(platformdirs.user_cache_dir("agora-workbench"), "data"))
        self._cache = FileCache(folder.expanduser().absolute(), max_cache_mb)
        self._has_own_cache = cache_dir is not None or max_cache_mb is not None
        self._paths: dict[str, Path] = {}

    async def get_cache_path(self, qualified_name: str) -> Path:
        """A current, read-only copy of `<blob>id</blob>`, `<local>path or URL</local>`, or a bare path or URL.

        Raises `DataAccessError`, which is also a `FileNotFoundError`, `PermissionError` or `ValueError` where one fits.
        """
        fetcher, uri = await self.locate(qualified_name)
        scope = current_scope()
        cache = self._cache if scope is None or self._has_own_cache else scope.cache
        path = self._paths[qualified_name] = await cache.get(fetcher, uri, self._user_of(fetcher, scope))
        return path

    async def locate(self, qualified_name: str) -> tuple[AssetFetcher, str]:
        """The fetcher and the address for a reference, if it is within reach. Nothing is fetched."""
        if len(qualified_name) > MAX_REFERENCE_CHARACTERS:
            raise BadLocationError(f"A reference can have at most {MAX_REFERENCE_CHARACTERS} characters.")
        kind, uri = parse_reference(qualified_name) or ("local", qualified_name.strip())
        if not uri or uri.startswith("<") or re.search(r"[\0\ud800-\udfff]", uri):
            raise BadLocationError(
                f"{qualified_name!r} is not a reference. Use <blob>id</blob> or <local>path</local>."
            )
        scope, vouched = current_scope(), False
        if scope and self._catalog is None:
            self._catalog = CatalogView(scope.reach.catalog)
        if kind == "blob" and (self._resolver or not scheme_of(uri)):
            uri, vouched = await self._resolve(uri, scope)

        fetchers = self._fetchers(scope)
        # Any other scheme, as in "doi:10.1/x", is for a custom fetcher to know.
        if scheme_of(uri) == "file" or not re.match(r"[A-Za-z][\w+.-]*:", uri):
            uri = str(self._checked_path(uri, fetchers, scope, vouched))
            return choose_fetcher([*fetchers, LocalFileFetcher()], uri), uri
        fetcher = choose_fetcher(fetchers, uri)
        if scope and not (vouched or has_own_addresses(fetcher) or scope.reach.catalog.is_indexed(uri)):
            raise AccessDeniedError(
                f"{redact(uri)} is not in the data catalog, so a reference cannot reach it. "
                "Use a load_path from search_data, or have the operator add the source to catalog.yaml."
            )
        return fetcher, uri

    async def search(
        self, query: str, domain: str | None = None, source_type: str | None = None, top: int = 10
    ) -> list[dict[str, Any]]:
        """The catalog's hits, as `search_data` gives them. Pass a hit's `load_path` to `get_cache_path`."""
        scope = current_scope()
        catalog = self._catalog or (scope and CatalogView(scope.reach.catalog))
        if not catalog:
            raise DataAccessError("This manager has no catalog to search. Make it with catalog=...")
        return await catalog.search(query, domain, source_type, top)

    def get_asset_info(self, qualified_name: str) -> dict[str, Any]:
        """Whether this manager has fetched the reference; if so, where the copy is and its size."""
        path = self._paths.get(qualified_name)
        if path is None or not path.exists():
            return {"qualified_name": qualified_name, "cached": False}
        size = path.stat().st_size
        return {"qualified_name": qualified_name, "cached": True, "cache_location": str(path), "size_bytes": size}

    def list_available(self) -> list[str]:
        """The references that this manager has fetched and that are still cached."""
        return [name for name, path in self._paths.items() if path.exists()]

    def cleanup(self) -> None:
        """Forget what this manager fetched. The files stay in the cache, which others share."""
        self._paths.clear()

    async def aclose(self) -> None:
        """`cleanup`, and close the resolver and the extra fetchers."""
        self.cleanup()
        for part in (self._resolver, self._catalog, *self._own_fetchers):
            await close_quietly(part)

    def _fetchers(self, scope: Scope | None) -> list[AssetFetcher]:
        shared = scope.fetchers if scope else self._remote
        custom = [fetcher for fetcher in shared if has_own_addresses(fetcher)]
        return [*self._own_fetchers, *custom, *self._blob, *shared]

    def _user_of(self, fetcher: AssetFetcher, scope: Scope | None) -> str:
        """Who may reuse a copy whose source cannot be asked again: only someone with the same credential."""
        if scope is None:
            return vars(fetcher).setdefault("_cache_user", secrets.token_hex(8))
        made_for_this_token = any(fetcher is own for own in self._own_fetchers)
        return digest(scope.caller.identity, scope.caller.token if made_for_this_token else "")

    async def _resolve(self, artifact_id: str, scope: Scope | None) -> tuple[str, bool]:
        """The address for an id, and whether an operator's resolver vouches for it."""
        from_catalog = await self._catalog.resolver() if self._catalog else None
        from_index = SearchIndexArtifactResolver.from_environment(self._credential or (scope and scope.credential))
        resolvers = [self._resolver] if self._resolver else [found for found in (from_catalog, from_index) if found]
        failure: WorkbenchError = BadLocationError(
            f"There is no data catalog to look up the id {artifact_id!r} in. Add a catalog.yaml to the server."
        )
        for resolver in resolvers:
            try:
                if reason := getattr(resolver, "unavailable_reason", None):
                    raise BadLocationError(f"The id {artifact_id!r} cannot be looked up: {reason}")
                uri = str(await call(resolver.resolve, artifact_id) or "")
                if not uri:
                    raise BadLocationError(f"No artifact has the id {artifact_id!r}.")
            except WorkbenchError as error:
                failure = error
            except Exception as error:  # An operator's resolver can raise anything.
                raise BadLocationError(f"The id {artifact_id!r} could not be resolved: {error}") from error
            else:
                # A resolver that only joins the id to a folder has checked nothing.
                return uri, resolver is not from_catalog and uri != artifact_id and ".." not in uri.split("/")
        raise failure

    def _checked_path(self, uri: str, fetchers: list[AssetFetcher], scope: Scope | None, vouched: bool) -> Path:
        given = local_path(uri)
        assert given is not None
        path = real_path(scope.reach.home / given if scope else given)
        local = [self._local, *(fetcher for fetcher in fetchers if isinstance(fetcher, LocalFileFetcher))]
        roots = [root for fetcher in local for root in fetcher.allowed_roots]
        if scope is None:
            if roots and not is_beneath(path, roots):
                raise AccessDeniedError(f"{given} is outside the allowed roots. Add its folder to allowed_local_roots.")
            return path
        if scope.reach.allows(path, roots or ([Path("/")] if vouched else [])):
            return path
        raise AccessDeniedError(
            f"{given} is not a file in the data catalog or under sandbox.readable_paths, so a reference cannot reach "
            "it. Use a load_path from search_data; open your session's own files by their plain path."
        )
