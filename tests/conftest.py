import os
import signal

import pytest

# Set before anything imports the libraries that read them.
os.environ.update(
    FASTMCP_CHECK_FOR_UPDATES="off",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

# Under nohup or in the background these are ignored, and our servers would inherit that. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def private_state_folder(tmp_path_factory):
    """Keep a server that names no state folder out of the user's real one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGORA_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield
