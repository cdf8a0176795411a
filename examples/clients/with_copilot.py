"""The GitHub Copilot SDK: `python with_copilot.py URL CONVERSATION QUESTION MODEL`."""

import asyncio
import sys
from typing import Any

from copilot import CopilotClient
from copilot.session import PermissionHandler

from agora_workbench.clients import copilot_server


async def ask(url: str, conversation: str, question: str, model: str, **options: Any) -> str:
    async with CopilotClient() as client:
        session = await client.create_session(
            model=model,
            mcp_servers={"workbench": copilot_server(url, conversation=conversation)},
            # Copilot's own shell and file tools have no sandbox, so only MCP tools are offered and approved.
            available_tools=["mcp:*"],
            on_permission_request=PermissionHandler.approve_all,
            **options,
        )
        # This wait covers the whole turn, and is 60 s unless it is given.
        reply = await session.send_and_wait(question, timeout=3600)
    return reply.data.content


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])) if len(sys.argv) == 5 else __doc__)
