"""Power system tools on PyPSA. A network is a `pypsa.Network`, which they change in place."""

import logging

import pypsa

pypsa.options.general.allow_network_requests = False  # It would look for a newer release when it opens a file.
pypsa.options.api.legacy_string_dtype = False  # Left unset, it warns at each use.
for _library in ("pypsa", "linopy"):
    logging.getLogger(_library).setLevel(logging.WARNING)
