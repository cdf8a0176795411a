"""The tools, resources and prompts that the conformance scenarios ask for by name."""

import base64
import json
from typing import Annotated

from fastmcp import Context
from fastmcp.exceptions import ToolError
from fastmcp.prompts import Message
from fastmcp.tools import Tool
from mcp_types import AudioContent, EmbeddedResource, ImageContent, TextContent, TextResourceContents
from pydantic import Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = ImageContent(type="image", data=PIXEL, mime_type="image/png")
SILENCE = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="

RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {"type": "string"}, "email": {"type": "string"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def embedded(uri):
    return EmbeddedResource(type="resource", resource=TextResourceContents(uri=uri, mime_type="text/plain", text="Hi"))


def add_samples(mcp):
    for name, content in {
        "test_simple_text": "Some text",
        "test_image_content": IMAGE,
        "test_audio_content": AudioContent(type="audio", data=SILENCE, mime_type="audio/wav"),
        "test_embedded_resource": embedded("test://embedded-resource"),
        "test_multiple_content_types": [TextContent(type="text", text="All"), IMAGE, embedded("test://mixed")],
    }.items():
        mcp.tool(_giving(content), name=name, description="Returns fixed content.")

    @mcp.tool(description="Fails.")
    def test_error_handling():
        raise ToolError("This tool always fails.")

    @mcp.tool(description="Reports progress.")
    async def test_tool_with_progress(ctx: Context):
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
        return "Done"

    @mcp.tool(description="Its argument is repeated in a header.")
    def test_custom_header(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        return region

    mcp.add_tool(Tool(name="json_schema_2020_12_tool", description="Has a rich schema.", parameters=RICH_SCHEMA))

    mcp.resource("test://static-text", name="text", description="Text.")(_giving("Some text"))
    mcp.resource("test://static-binary", name="binary", description="A pixel.", mime_type="image/png")(
        _giving(base64.b64decode(PIXEL))
    )

    @mcp.resource("test://template/{id}/data", description="Names its id.")
    def template(id: str):
        return json.dumps({"id": id})

    mcp.prompt(_giving("A prompt"), name="test_simple_prompt", description="Text.")
    mcp.prompt(_giving([Message(IMAGE), Message("Look")]), name="test_prompt_with_image", description="An image.")

    @mcp.prompt(description="Repeats its arguments.")
    def test_prompt_with_arguments(arg1: str, arg2: str):
        return f"{arg1} and {arg2}"

    @mcp.prompt(description="Embeds a resource.")
    def test_prompt_with_embedded_resource(resourceUri: str):
        return [Message(embedded(resourceUri)), Message("Read")]


def _giving(content):
    def give():
        return content

    return give
