"""The OpenAI Agents SDK: `python with_openai_agents.py URL CONVERSATION QUESTION MODEL`."""

import asyncio
import sys

from agents import Agent, Model, Runner

from agora_workbench.clients import openai_agents_server


async def ask(url: str, conversation: str, question: str, model: str | Model) -> str:
    async with openai_agents_server(url, conversation=conversation) as workbench:
        agent = Agent(name="Analyst", instructions="Answer by running Python.", model=model, mcp_servers=[workbench])
        result = await Runner.run(agent, question, max_turns=30)
    return result.final_output


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])) if len(sys.argv) == 5 else __doc__)
