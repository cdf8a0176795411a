"""Words for operators about what a level leaves open, and for agents about what the sandbox refused."""

import os
import re
from pathlib import Path

from ....kernel.confinement import landlock
from .folders import is_in_short_link
from .policy import Policy

_NETWORK = re.compile(
    r"Network is unreachable|Temporary failure in name resolution|Name or service not known|Could not resolve host"
    r"|Connection refused|Failed to establish a new connection|All connection attempts failed|gaierror|ConnectError"
    r"|urlopen error \[Errno|PermissionError: \[Errno 13\] Permission denied$",
    re.MULTILINE,
)
_PROCESSES = re.compile(
    r"\[Errno 11\] Resource temporarily|can't start new thread|pthread_create failed|[Cc]annot fork"
)
_DISK = re.compile(r"File too large|File size limit exceeded")
# Python, Arrow, polars and the shell each put the path somewhere else on the line.
_FILE_ERROR = re.compile(r"Permission denied|No such file or directory|Read-only file system|non-existent directory")
_PATH = re.compile(r"""['"`‘](/[^'"`’\n]{0,1000})['"`’]|(?<= )(/[^\s:'"]{1,1000})""")
_LONGEST_TEXT = 20_000
_TMP_IS_CLOSED = "The server's /tmp is closed to sessions: use tempfile, $TMPDIR or a relative path."


def explain(policy: Policy, error_text: str) -> str | None:
    """The sentence that names the operator's setting, if the sandbox may be why a cell failed."""
    text = error_text[-_LONGEST_TEXT:]
    if _DISK.search(text):
        return policy.limits.message("disk")
    if policy.level == "process":
        return None
    if _PROCESSES.search(text):
        return f"If a process or thread could not start: {policy.limits.message('processes')}"
    if "KeyError: 'USER_ASSERTION_TOKEN'" in text:
        return "Kernels get the caller's token only if the operator sets sandbox.pass_user_token."
    if "<frozen os>" in text and "KeyError" in text:
        return "Kernels get only the server's environment variables that the operator lists in sandbox.pass_env."
    if "Invalid cross-device link" in text:
        return "The working folder, the outputs and /tmp are separate mounts. Use shutil.move or shutil.copy."
    if policy.landlock_only and "unable to open database file" in text:  # SQLite names no path.
        return _TMP_IS_CLOSED
    if policy.landlock_only and "java.io.File.createTempFile" in text:
        return f"{_TMP_IS_CLOSED} Start Java with -Djava.io.tmpdir=$TMPDIR."
    if policy.level == "uid" and "getpwuid(): uid not found" in text:
        return "The session's uid has no account on the server. Use getpass.getuser() and Path.home()."
    if (refused := _last_refused_path(text)) and (sentence := _explain_path(policy, *refused)):
        return sentence
    if not policy.host_network and _NETWORK.search(text):
        if policy.proxied:
            return (
                "The sandbox reaches only the hosts in sandbox.allow_hosts, and only through the proxy in HTTPS_PROXY. "
                "The operator can list more, or set sandbox.network: host."
            )
        return (
            "The sandbox has no network. "
            "The operator can list hosts in sandbox.allow_hosts, or set sandbox.network: host."
        )
    return None


def _last_refused_path(text: str) -> tuple[str, str] | None:
    for line in reversed(text.splitlines()):
        if (error := _FILE_ERROR.search(line)) and (paths := _PATH.findall(line)):
            return error[0], "".join(paths[-1])
    return None


def _explain_path(policy: Policy, error: str, path: str) -> str | None:
    """Judged by the path's spelling alone, so that the answer does not tell which of the server's files exist."""
    path = os.path.normpath(path)
    own = Path(path).is_relative_to(policy.state_dir) or is_in_short_link(path)
    refused = error.startswith(("Permission", "Read-only"))
    if refused and (own or error.startswith("Read") or policy.view.shows(path)):
        return (
            "A session can write only to its working folder, AGORA_OUTPUT_DIR and TMPDIR. "
            "It cannot read hidden files, nor those that the operator has not opened to all (chmod o+r)."
        )
    if own or policy.view.shows(path):
        return None
    if refused and policy.landlock_only and {path, os.path.dirname(path)} & {"/tmp", "/var/tmp"}:
        return f"{_TMP_IS_CLOSED} To read a file that is there, the operator can add it to sandbox.readable_paths."
    if refused and policy.level == "namespaces" and path.startswith("/tmp/"):
        return None  # The session's own file.
    if path.startswith("/dev/"):
        return "A session has only the devices that the operator lists in sandbox.devices."
    return (
        "A session sees only its own folders (for temporary files, TMPDIR) and the server's data. "
        "If that path is on the server, the operator can add it to sandbox.readable_paths."
    )


def gaps(policy: Policy) -> list[str]:
    """What the level in use leaves open on this machine."""
    level, abi = policy.level, policy.landlock_abi
    if level == "process":
        return ["Sessions are not isolated: they have the server's files and network. Give each user their own server."]
    found = []
    if level == "landlock":
        found.append("Sessions share the server's uid, so this level does not keep users apart.")
    if policy.host_network:
        found.append("sandbox.network is host: sessions reach all that the server can, and each other's ports.")
    if policy.root_only:
        found.append(
            "Sessions keep root's right to read, so they can also read root-only files in the other folders that they "
            f"were given. To end that, run `{policy.root_only.remedy}`."
        )
    if level == "namespaces":
        return found if abi else [*found, "Landlock is not available, so the namespaces are the only fence."]
    found.append("Sessions can read the command lines of the machine's processes. Keep secrets out of arguments.")
    if policy.opens_ports:
        found.append(
            "Egress can be filtered only by port: a session can reach any address on the port of the proxy or of a "
            "sidecar. Block those ports in the container's firewall."
        )
    if abi < landlock.ABI_SCOPES:
        found.append("Before Linux 6.12, sessions can connect to abstract Unix sockets, each other's too.")
    if abi < landlock.ABI_UNIX_PATHS:
        found.append("This kernel's Landlock lets sessions connect to any Unix socket file that their uid may write.")
    return found
