"""Pydantic AI: `python with_pydantic_ai.py URL CONVERSATION QUESTION MODEL`."""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models import Model


async def ask(url: str, conversation: str, question: str, model: str | Model) -> str:
    workbench = MCPToolset(url, headers={"Agora-Session": conversation}, init_timeout=60, read_timeout=660)
    async with Agent(model, toolsets=[workbench]) as agent:
        result = await agent.run(question)
    return result.output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])) if len(sys.argv) == 5 else __doc__)
