"""Run a client recipe with a scripted model: `scripted_recipes.py SDK URL CONVERSATION CODE`.

The model asks for CODE to be run, then answers with what the tool gave it. This runs under `python_with_extras()`.
"""

import asyncio
import json
import os
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RECIPES = Path(__file__).resolve().parents[2] / "examples/clients"
TOOL = "execute_test_code"


def pydantic_ai(code):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, info):
        last = messages[-1].parts[-1]
        if isinstance(last, ToolReturnPart):
            return ModelResponse([TextPart(last.model_response_str())])
        return ModelResponse([ToolCallPart(TOOL, {"code": code})])

    return {"model": FunctionModel(respond)}


def langchain(code):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *_, **__):
            if isinstance(messages[-1], ToolMessage):
                message = AIMessage(messages[-1].text)
            else:
                message = AIMessage("", tool_calls=[{"name": TOOL, "args": {"code": code}, "id": "1"}])
            return ChatResult(generations=[ChatGeneration(message=message)])

    return {"model": Scripted()}


def copilot(code):
    """Copilot's runtime is a program of its own, so its model is a chat completions endpoint on loopback."""

    class Completions(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (last := request["messages"][-1])["role"] == "tool":
                message, reason = {"content": last["content"]}, "stop"
            else:
                offered = [tool["function"]["name"] for tool in request["tools"]]
                assert all(name.startswith("workbench") for name in offered), offered
                function = {"name": f"workbench-{TOOL}", "arguments": json.dumps({"code": code})}
                call = {"index": 0, "id": "call_1", "type": "function", "function": function}
                message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
            streaming = request.get("stream")
            choice = {"index": 0, "delta" if streaming else "message": {"role": "assistant", **message}}
            reply = {"id": "1", "created": 0, "model": "scripted", "choices": [{**choice, "finish_reason": reason}]}
            body = json.dumps({**reply, "object": "chat.completion.chunk" if streaming else "chat.completion"})
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streaming else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streaming else body).encode())

    model = ThreadingHTTPServer(("127.0.0.1", 0), Completions)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    provider = {"type": "openai", "base_url": f"http://127.0.0.1:{model.server_port}/v1", "api_key": "dummy"}
    os.environ.update(COPILOT_OFFLINE="true", COPILOT_PROVIDER_BASE_URL=provider["base_url"], COPILOT_MODEL="scripted")
    return {"model": "scripted", "provider": provider}


if __name__ == "__main__":
    sdk, url, conversation, code = sys.argv[1:]
    ask = runpy.run_path(str(RECIPES / f"with_{sdk}.py"))["ask"]
    print(asyncio.run(ask(url, conversation, "Run the code.", **globals()[sdk](code))))
