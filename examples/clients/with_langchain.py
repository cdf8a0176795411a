"""LangChain: `python with_langchain.py URL CONVERSATION QUESTION MODEL`."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StreamableHttpTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel


async def ask(url: str, conversation: str, question: str, model: str | BaseChatModel) -> str:
    client = Client(StreamableHttpTransport(url, headers={"Agora-Session": conversation}), timeout=660)
    async with MCPAdapter(client) as workbench:
        agent = create_agent(model, await workbench.list_tools())
        result = await agent.ainvoke({"messages": [{"role": "user", "content": question}]})
    return result["messages"][-1].text


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])) if len(sys.argv) == 5 else __doc__)
