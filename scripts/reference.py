"""Write the pages of docs/reference that are made from the code. Run it after changing a setting, option or tool."""

import argparse
import dataclasses
import json
import re
import tempfile
import types
import typing
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import anyio
from pydantic import BaseModel, SecretStr
from pydantic_core import PydanticUndefined

from agora_workbench import cli
from agora_workbench.auth import AuthSettings
from agora_workbench.cli.workbench_file import WorkbenchFile, load_server
from agora_workbench.code_execution import code_execution_models as server
from agora_workbench.code_execution.data_access.catalog import config as catalog
from agora_workbench.code_execution.data_access.publishers.settings import PublisherSettings
from agora_workbench.code_execution.sessions import SessionConfig
from agora_workbench.connector import models as connector

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/reference.py. Change the code, then run that. -->"

# Each file, its introduction, and the heading of each kind of mapping in it.
SETTINGS: list[tuple[str, str, dict[type, str]]] = [
    (
        "workbench.yaml",
        "A code server. [Configuration](../configuration.md) has the rules of the file.",
        {
            WorkbenchFile: "Server",
            server.SandboxConfig: "Sandbox",
            SessionConfig: "Sessions",
            AuthSettings: "Auth",
            server.AssetSpec: "Asset",
            server.SidecarConfig: "Sidecar",
            PublisherSettings: "Publisher",
            server.RayHostConfig: "Ray host",
        },
    ),
    (
        "catalog.yaml",
        "A [data catalog](../catalog.md).",
        {
            catalog.CatalogConfig: "Catalog",
            catalog.SourceConfig: "Source",
            catalog.FileOverride: "File",
            catalog.SearchConfig: "Search",
            catalog.SearchEntry: "Search entry",
        },
    ),
    (
        "A connector's file",
        "A [connector](../connectors.md), for `agora-workbench connect`. Each kind also takes [`auth`](#auth).",
        {
            connector.RouterConfig: "Router",
            connector.GatewayConfig: "Gateway",
            connector.DispatcherConfig: "Dispatcher",
            connector.UpstreamConfig: "Upstream",
            connector.BridgeEdge: "Bridge",
            connector.GatewayPolicy: "Policy",
            connector.WorkerConfig: "Worker",
        },
    ),
]
HEADINGS = {model: heading for _, _, headings in SETTINGS for model, heading in headings.items()}
TYPE_WORDS = {str: "text", SecretStr: "text", Path: "path", int: "integer", float: "number", bool: "boolean"}
PYTHON_ONLY = {"data_manager_factory"}


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield "Every key of every settings file. The Python classes have fields of the same names."
    for file, introduction, headings in SETTINGS:
        yield from (f"## {file}", introduction)
        for model, heading in headings.items():
            yield f"### {heading}"
            if model is not WorkbenchFile and not dataclasses.is_dataclass(model):
                yield f"`{model.__name__}`: {(model.__doc__ or '').splitlines()[0]}"
            yield _table(["Key", "Type", "Default", "Meaning"], _setting_rows(model))


def _setting_rows(model: type) -> Iterator[list[str]]:
    if issubclass(model, BaseModel):
        for name, field in model.model_fields.items():
            # The file may leave `name` to the command line, but a server cannot do without one.
            field = server.ServerConfig.model_fields[name] if (model, name) == (WorkbenchFile, "name") else field
            default = "Required" if field.is_required() else _value(field.default)
            yield [f"`{name}`", _type_words(field.annotation), default, field.description or ""]
    else:
        meanings = dict(re.findall(r"^\s+(\w+): (.+?)(?=^\s+\w+: |\Z)", model.__doc__ or "", re.M | re.S))
        for field in dataclasses.fields(model):
            if field.name not in PYTHON_ONLY:
                yield [f"`{field.name}`", _type_words(field.type), _value(field.default), meanings[field.name]]


def _type_words(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_words(arguments[0])
    if origin is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_type_words(argument) for argument in arguments if argument is not type(None))
    if origin is list:
        return f"list of {_type_words(arguments[0])}"
    if origin is dict:
        return "mapping" if arguments[1] is Any else f"name → {_type_words(arguments[1])}"
    if heading := HEADINGS.get(annotation):
        return f"[{heading}](#{heading.lower().replace(' ', '-')})"
    return TYPE_WORDS[annotation]


def _value(value: Any) -> str:
    if value is PydanticUndefined or value in (None, "", [], {}):
        return ""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def commands_page() -> Iterator[str]:
    yield "# Command options"
    yield "What `--help` prints. [Commands](../commands.md) explains their use."
    for name, summary in cli._COMMANDS.items():
        parser = argparse.ArgumentParser()
        import_module(f"{cli.__name__}.{name}").configure(parser)
        yield from _command_sections(name, summary, parser)


def _command_sections(name: str, summary: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    rows = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield from _command_sections(f"{name} {choice.dest}", choice.help or "", action.choices[choice.dest])
            return
        if not isinstance(action, argparse._HelpAction):
            rows.append([_argument(action), _sentence(action.help or "")])
    yield from (f"## {name}", f"{_sentence(summary)}.", _table(["Argument", "Meaning"], rows))


def _argument(action: argparse.Action) -> str:
    value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        return f"`[{value}]`" if action.nargs == "?" else f"`{value}`"
    return f"`{', '.join(action.option_strings)}{'' if action.nargs == 0 else f' {value}'}`"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def tools_page() -> Iterator[str]:
    yield "# MCP tools"
    yield (
        "What an agent reads in `tools/list`, from the server that `agora-workbench init` writes. `NAME` stands for "
        "the server's name. The execute tool's description is made from the server's own settings and tools."
    )
    yield _table(
        ["Tools", "Offered", "Replies"],
        [
            ["Code and jobs", "Always", "[Running code](../running-code.md)"],
            ["Sessions and batches", "Always", "[Sessions](../sessions.md)"],
            ["`NAME_send`, `NAME_upload`", "Always", "[Data in and out](../data.md)"],
            ["`search_NAME_tools`", "With any tool or skill", "[Tool search](../tool-search.md)"],
            ["`plan_NAME_workflow`", "When a tool has states", "[Planning](../tool-search.md#planning)"],
            ["`load_NAME_skill`", "With any skill", "[Skills](../skills.md)"],
            ["The four without `NAME`", "With a catalog", "[Data catalog](../catalog.md#tools)"],
        ],
    )
    yield "A [connector](../connectors.md) offers its upstreams' tools, and search, skill and plan tools of its own."
    for tool in anyio.run(_starter_tools):
        yield f"## `{tool.name}`"
        yield "\n".join(f"> {_escaped(line)}".rstrip() for line in (tool.description or "").splitlines())
        if marks := [word for hint, word in _HINTS.items() if getattr(tool.annotations, hint, None)]:
            yield f"Marked as {' and '.join(marks)}."
        required = tool.parameters.get("required", [])
        rows = [
            [f"`{name}`", _schema_words(schema), "Required" if name in required else _value(schema.get("default"))]
            for name, schema in tool.parameters.get("properties", {}).items()
        ]
        if rows:
            meanings = [_escaped(each.get("description", "")) for each in tool.parameters["properties"].values()]
            rows = [[*row, meaning] for row, meaning in zip(rows, meanings, strict=True)]
            columns = 4 if any(meanings) else 3
            yield _table(["Argument", "Type", "Default", "Meaning"][:columns], (row[:columns] for row in rows))


_HINTS = {"read_only_hint": "read-only", "destructive_hint": "destructive"}


async def _starter_tools() -> Sequence[Any]:
    with tempfile.TemporaryDirectory() as folder:
        for source in (starter := Path(cli.__file__).with_name("starter")).rglob("*.in"):
            target = Path(folder, source.relative_to(starter)).with_suffix("")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(source.read_text("utf-8").replace("{{name}}", "NAME"), "utf-8")
        return await load_server(folder, state_dir=Path(folder, ".state")).mcp.list_tools(run_middleware=False)


def _schema_words(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_schema_words(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    words = " or ".join(kind for kind in kinds if kind != "null")
    return f"list of {_schema_words(schema['items'])}" if words == "array" else words


def _escaped(text: str) -> str:
    """Agents' text holds tags such as `<local>`, which Markdown would take for HTML."""
    parts = text.split("`")
    return "`".join(part if at % 2 else part.replace("<", "&lt;") for at, part in enumerate(parts))


def _table(columns: list[str], rows: Iterable[list[str]]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(columns), "|" + "---|" * len(columns), *map(line, rows)])


PAGES = {"settings.md": settings_page, "commands.md": commands_page, "mcp-tools.md": tools_page}


def render(name: str) -> str:
    title, *body = PAGES[name]()
    return "\n\n".join([title, NOTICE, *body]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(render(page), "utf-8")
