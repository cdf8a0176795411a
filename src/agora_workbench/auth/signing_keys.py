"""An issuer's public keys: cached, followed through rotation, and kept through an outage."""

import asyncio
import json
import logging
import math
import warnings
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..errors import ConfigError
from ..loopback import is_loopback
from .interfaces import TokenValidationError

if TYPE_CHECKING:
    import httpx2
    from joserfc.jwk import Key

logger = logging.getLogger(__name__)

REFRESH_AFTER_S = 600
USABLE_FOR_S = 6 * 3600
# Anyone can send a token with an unknown key id, so such tokens must not turn into a flood at the provider.
MIN_FETCH_INTERVAL_S = 1.0
FETCH_TIMEOUT_S = 10
MAX_DOCUMENT_BYTES = 1 << 20


class SigningKeys:
    """The keys at `jwks_uri`, or else those that the issuer's discovery document points to."""

    def __init__(self, issuer: str, jwks_uri: str | None = None) -> None:
        require_safe_url(jwks_uri or issuer)
        self.generation = 0  # changes when a key is withdrawn
        self._issuer = issuer
        self._jwks_uri = jwks_uri
        self._published: list[Any] = []
        self._keys: list[Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._failing = False
        self._fetch: asyncio.Task[None] | None = None

    async def keep_fresh(self) -> None:
        """Refresh ageing keys behind the request. Only keys too old to trust make it wait, or fail."""
        age = monotonic() - self._fetched_at
        if age < REFRESH_AFTER_S:
            return
        fetch = self._start_fetch()
        if age >= USABLE_FOR_S:
            await asyncio.shield(fetch)
            if monotonic() - self._fetched_at >= USABLE_FOR_S:
                raise TokenValidationError("The identity provider's keys cannot be fetched. Try again shortly.", 503)

    async def verify(self, token: str, header: dict[str, Any]) -> None:
        """Check the token's signature, with the algorithm in its header, which the caller has allowed."""
        asked_at = monotonic()
        await self.keep_fresh()
        if self._verifies(token, header):
            return
        # The provider may have rotated, to a new key id or to a new key under the old one.
        known = any(key.kid == header.get("kid") for key in self._keys)
        if not known or asked_at - self._tried_at >= MIN_FETCH_INTERVAL_S:
            while self._tried_at < asked_at:
                await asyncio.shield(self._start_fetch())
            if self._fetch and not self._fetch.done():
                await asyncio.shield(self._start_fetch())
            if self._verifies(token, header):
                return
        raise TokenValidationError("The token's signature does not match a key of the identity provider.")

    def _verifies(self, token: str, header: dict[str, Any]) -> bool:
        from joserfc import jws
        from joserfc.errors import JoseError

        # Providers add header fields of their own; `crit` still refuses those that must be understood.
        registry = jws.JWSRegistry(algorithms=[header["alg"]], strict_check_header=False)
        registry.max_header_length = len(token)  # a certificate chain may be in it
        for key in self._keys:
            if header.get("kid") in (None, key.kid):
                try:
                    with warnings.catch_warnings(action="ignore"):  # joserfc would have `EdDSA` called `Ed25519`
                        jws.deserialize_compact(token, key, registry=registry)
                except (JoseError, ValueError, TypeError):
                    continue
                return True
        return False

    def _start_fetch(self) -> asyncio.Task[None]:
        """The one fetch that all waiting requests share."""
        loop = asyncio.get_running_loop()
        if self._fetch is None or self._fetch.done() or self._fetch.get_loop() is not loop:
            self._fetch = loop.create_task(self._refresh())
        return self._fetch

    async def _refresh(self) -> None:
        import httpx2

        from ..http_clients import new_client

        await asyncio.sleep(max(0, self._tried_at + MIN_FETCH_INTERVAL_S - monotonic()))
        self._tried_at = monotonic()
        try:
            async with (
                await new_client(self._jwks_uri or self._issuer, None) as client,
                asyncio.timeout(FETCH_TIMEOUT_S),
            ):
                document = await _get_json(client, self._jwks_uri or await self._discover(client))
            self._adopt(document.get("keys"))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            if not self._failing:
                logger.warning(
                    "Cannot fetch the signing keys of %s: %s", self._issuer, str(error) or type(error).__name__
                )
            self._failing = True
        else:
            self._failing = False
            self._fetched_at = monotonic()

    async def _discover(self, client: "httpx2.AsyncClient") -> str:
        import httpx2

        issuer = urlsplit(self._issuer.rstrip("/"))
        try:
            document = await _get_json(client, f"{issuer.geturl()}/.well-known/openid-configuration")
        except httpx2.HTTPStatusError as error:
            if error.response.status_code != 404:
                raise
            rfc_8414 = issuer._replace(path=f"/.well-known/oauth-authorization-server{issuer.path}")
            document = await _get_json(client, rfc_8414.geturl())
        if str(document.get("issuer")).rstrip("/") != issuer.geturl():
            raise ValueError(f"it calls itself {document.get('issuer')!r}. Set `issuer` to that.")
        jwks_uri = str(document.get("jwks_uri"))
        require_safe_url(jwks_uri)
        return jwks_uri

    def _adopt(self, published: object) -> None:
        from joserfc import jwk
        from joserfc.errors import JoseError

        keys: list[Key] = []
        entries = [entry for entry in published if isinstance(entry, dict)] if isinstance(published, list) else []
        for entry in entries:
            if entry.get("kty") in ("RSA", "EC", "OKP") and entry.get("use", "sig") == "sig":
                try:
                    keys.append(jwk.import_key(entry))
                except (JoseError, ValueError, TypeError, KeyError):
                    logger.debug("Skipped the unreadable key %r of %s", entry.get("kid"), self._issuer)
        if not keys:
            raise ValueError("it lists no public signing key.")
        if any(entry not in entries for entry in self._published):
            self.generation += 1
        self._published, self._keys = entries, keys


def require_safe_url(url: str) -> None:
    """Whoever can alter the keys on their way here can be any user, so they come over TLS or from this machine."""
    try:
        scheme, host = urlsplit(url).scheme, urlsplit(url).hostname
    except ValueError:
        scheme = host = None
    if not host or not (scheme == "https" or (scheme == "http" and is_loopback(host))):
        raise ConfigError(f"{url!r} cannot supply signing keys: use an https:// URL (or http:// on loopback).")


async def _get_json(client: "httpx2.AsyncClient", url: str) -> dict[str, Any]:
    body = bytearray()
    async with client.stream("GET", url) as response:
        response.raise_for_status()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_DOCUMENT_BYTES:
                raise ValueError(f"{url} is larger than {MAX_DOCUMENT_BYTES} bytes.")
    document = json.loads(body)
    if not isinstance(document, dict):
        raise ValueError(f"{url} is not a JSON object.")
    return document
