"""Upstreams' resources and prompts. They are listed afresh for each request, as the caller."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import mcp_types
from fastmcp.exceptions import PromptError, ResourceError
from fastmcp.prompts.base import Prompt, PromptResult
from fastmcp.resources.base import Resource, ResourceResult
from fastmcp.resources.template import ResourceTemplate, match_uri_template
from fastmcp.server.providers import Provider
from pydantic import BaseModel, PrivateAttr, ValidationError

from ..base.upstream import RpcError, UpstreamError
from .forwarded_tools import without_server_meta
from .names import qualified
from .origin import Origin
from .replies import explain
from .upstream import Upstream

Item = TypeVar("Item", bound=BaseModel)


class _ResourceResult(ResourceResult):
    _raw: mcp_types.ReadResourceResult = PrivateAttr()

    def to_mcp_result(self, uri: Any) -> mcp_types.ReadResourceResult:
        return self._raw


class _Resource(Resource):
    _raw: mcp_types.Resource = PrivateAttr()
    _upstream: Upstream = PrivateAttr()
    _origin: Origin = PrivateAttr()

    def to_mcp_resource(self, **overrides: Any) -> mcp_types.Resource:
        return self._raw

    async def read(self) -> ResourceResult:
        try:
            answer = await self._upstream.request("resources/read", {"uri": self._raw.uri}, self._origin)
        except UpstreamError as error:
            raise ResourceError(_message(self._upstream, error)) from None
        result = _ResourceResult.model_construct(contents=[])
        result._raw = mcp_types.ReadResourceResult.model_validate(without_server_meta(answer))
        return result


class _Template(ResourceTemplate):
    _raw: mcp_types.ResourceTemplate = PrivateAttr()

    def to_mcp_template(self, **overrides: Any) -> mcp_types.ResourceTemplate:
        return self._raw


class _PromptResult(PromptResult):
    _raw: mcp_types.GetPromptResult = PrivateAttr()

    def to_mcp_prompt_result(self) -> mcp_types.GetPromptResult:
        return self._raw


class _Prompt(Prompt):
    _raw: mcp_types.Prompt = PrivateAttr()
    _upstream: Upstream = PrivateAttr()
    _origin: Origin = PrivateAttr()

    def to_mcp_prompt(self, **overrides: Any) -> mcp_types.Prompt:
        return self._raw.model_copy(update={"name": self.name})

    async def render(self, arguments: dict[str, Any] | None = None) -> PromptResult:
        params = {"name": self._raw.name, "arguments": arguments or {}}
        try:
            answer = await self._upstream.request("prompts/get", params, self._origin)
        except UpstreamError as error:
            raise PromptError(_message(self._upstream, error)) from None
        result = _PromptResult.model_construct(messages=[])
        result._raw = mcp_types.GetPromptResult.model_validate(without_server_meta(answer))
        return result


def _message(upstream: Upstream, error: UpstreamError) -> str:
    return str(error if isinstance(error, RpcError) else explain(upstream.name, error))


class ForwardedDocuments(Provider):
    """Where two upstreams have one resource URI, the first has it. Prompts that clash get their upstream's name."""

    def __init__(self, upstreams: Callable[[], Sequence[Upstream]], origin: Callable[[], Origin]) -> None:
        super().__init__()
        self._upstreams = upstreams
        self._origin = origin

    async def _list_resources(self) -> Sequence[Resource]:
        resources: list[Resource] = []
        for upstream, raw in await self._collect("resources/list", "resources", mcp_types.Resource):
            with suppress(ValidationError):
                resources.append(self._resource(upstream, raw))
        return resources

    async def _list_resource_templates(self) -> Sequence[ResourceTemplate]:
        templates: list[ResourceTemplate] = []
        for _, raw in await self._templates():
            template = _Template(uri_template=raw.uri_template, name=raw.name, parameters={})
            template._raw = raw
            templates.append(template)
        return templates

    async def _get_resource(self, uri: str, version: Any = None) -> Resource | None:
        for resource in await self._list_resources():
            if isinstance(resource, _Resource) and uri in (resource._raw.uri, str(resource.uri)):
                return resource
        for upstream, raw in await self._templates():
            if match_uri_template(uri, raw.uri_template) is not None:
                return self._resource(upstream, mcp_types.Resource(uri=uri, name=raw.name))
        return None

    async def _get_resource_template(self, uri: str, version: Any = None) -> ResourceTemplate | None:
        return None  # `_get_resource` has matched the templates.

    async def _list_prompts(self) -> Sequence[Prompt]:
        listed = await self._collect("prompts/list", "prompts", mcp_types.Prompt)
        wanted = Counter(raw.name for _, raw in listed)
        prompts: dict[str, Prompt] = {}
        for upstream, raw in listed:
            name = raw.name if wanted[raw.name] == 1 else qualified(upstream.name, raw.name, None, {*wanted, *prompts})
            prompts[name] = prompt = _Prompt(name=name)
            prompt._raw, prompt._upstream, prompt._origin = raw, upstream, self._origin()
        return list(prompts.values())

    def _resource(self, upstream: Upstream, raw: mcp_types.Resource) -> Resource:
        resource = _Resource.model_validate({"uri": raw.uri, "name": raw.name})
        resource._raw, resource._upstream, resource._origin = raw, upstream, self._origin()
        return resource

    async def _templates(self) -> list[tuple[Upstream, mcp_types.ResourceTemplate]]:
        return await self._collect("resources/templates/list", "resourceTemplates", mcp_types.ResourceTemplate)

    async def _collect(self, method: str, key: str, model: type[Item]) -> list[tuple[Upstream, Item]]:
        capability = method.partition("/")[0]
        found: dict[Upstream, list[Item]] = {u: [] for u in self._upstreams() if capability in u.channel.capabilities}

        async def ask(upstream: Upstream) -> None:
            for item in await upstream.list_for(self._origin(), method, key):
                with suppress(ValidationError):
                    found[upstream].append(model.model_validate(item))

        async with anyio.create_task_group() as tasks:
            for upstream in found:
                tasks.start_soon(ask, upstream)
        return [(upstream, item) for upstream, items in found.items() for item in items]
