"""Keeping users apart at a code server that has no authentication."""

import base64
import json

from ..auth import Caller
from ..auth.unverified import read_unverified


def token_for_open_server(caller: Caller) -> str:
    """Such a server reads a JWT's subject unchecked, and takes all other tokens for one user.

    The caller's own token will do only if its subject is what tells our users apart.
    """
    claims = parts[1] if (parts := read_unverified(caller.token)) else {}
    subject = claims.get("oid") or claims.get("sub")
    if subject and caller.identity in (subject, f"{subject}@{claims.get('tid')}"):
        return caller.token
    unsigned = ({"alg": "none"}, {"sub": caller.identity, "tid": "connector"})
    return "".join(f"{base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip('=')}." for part in unsigned)
