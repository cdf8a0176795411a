"""Every call that 0.2.0 accepted still binds, with the same defaults. Parameters may be added or become optional."""

import dataclasses
import inspect
import re
from functools import reduce
from importlib import import_module

import pytest
from pydantic import BaseModel

from agora_workbench.reach import is_contained_root
from tests.compatibility.public_names import ALSO_IMPORTABLE, EXPORTS

pytestmark = pytest.mark.unit

MODULE_OF = {name: module for module, names in (ALSO_IMPORTABLE | EXPORTS).items() for name in names.split()}
MODULE_OF["main"] = "agora_workbench.connector.cli"

ENTRA = "entra_client_id=None, entra_tenant_id=None"
# The default host was 0.0.0.0. The migration page lists that, and that fetchers take an address only by position.
SIGNATURES = f"""
ServerConfig(*, name, description, type, dependency_file, server_description=None, {ENTRA}, auto_build=True,
    build_dir=None, additional_commands=[], sidecars=[], assets=[], auto_provision=True, execution_mode="sync",
    promotion_threshold_s=60.0, max_timeout=600, default_timeout=300, output_truncation_threshold=None,
    parallel_max_concurrency=None, tool_search_backend="bm25", peer_registry={{}})
ServerConfig.get_build_dir(self)
ServerConfig.get_cache_dir(self)
ServerConfig.get_python_path(self)
AssetSpec(*, name, source, destination, size_hint_mb=None, checksum=None)
SidecarConfig(*, name, command, url_env_var, port, use_env_python=True, host="127.0.0.1", health_path="/health",
    readiness_timeout_s=120.0, env={{}})
CodeExecutionResult(*, description="", stdout="", stderr="", execution_time=0.0, success=True, error=None,
    tool_calls=[], displays=[], artifacts=[])
ToolCallRecord(*, tool_name, args={{}}, result={{}}, duration_ms=0.0, success=True, error=None, timestamp=0.0)
ToolDefinition(*, name, description, required_parameters=[], optional_parameters=[], return_spec=[], module=None,
    module_override=None, server_name=None, state_transition=find("StateTransition")(), affordances=[], id=None)
ToolParameter(*, name, type, description="", default=None)
ReturnSpec(*, name, type, description="")
StateTransition(*, requires=frozenset(), produces=frozenset())
State(token, description="", affordances=None)
Skill(name, description="", domain="", states=[], content="", path="")
ToolInfo(name, description, server_name, affordances=(), state_requires=(), state_produces=())
ToolSearchResult(*, name, server_name, description, execution_type, type="tool", to_access="", score=None,
    state_requires=[], state_produces=[])
AuthConfig(token_validator, identity_extractor, credential_provider_factory=None, www_authenticate_value="",
    require_authorization_header=True, protected_resource_metadata=None)
AccessToken(token, expires_on)
SessionContext(session_id, user_identity, user_token, token_claims={{}}, session_type="default", metadata={{}})
CatalogToolsContext(db, embedding_provider, config)
UpstreamConfig(*, name, url, expose_tools=None, tool_aliases={{}})
RouterConfig(*, name, upstreams, description="", bridges=[], {ENTRA})
BridgeEdge(*, from_state, to_state, description="")
GatewayConfig(*, name, upstream, description="", policy=find("GatewayPolicy")(), {ENTRA})
GatewayPolicy(*, allowed_tools=None, blocked_tools=[], max_calls_per_minute=None)
WorkerConfig(*, name, url, weight=1)
DispatcherConfig(*, name, workers, description="", strategy="round_robin", session_affinity=True,
    health_check_interval=10.0, worker_failure_policy="error", {ENTRA})
SourceConfig(*, path, domain=None, description=None, files={{}})
SearchConfig(*, embedding_model="none", azure_openai_endpoint=None, azure_openai_deployment=None, hybrid_alpha=0.5)

CodeExecutionServer(server_config, tool_registry=None, session_manager=None, auth_config=None, working_dir=None,
    tool_search_backend=None, publishers=None, skills=None, states=None)
CodeExecutionServer.main(self, *, default_host="127.0.0.1", default_port=8000)
async CodeExecutionServer.run_http(self, host="127.0.0.1", port=8000)
async CodeExecutionServer.warm(self)
async CodeExecutionServer.get_python_executable(self)
async CodeExecutionServer.validate_token(self, token, request_path="/mcp", request_method="POST")
CodeExecutionServer.preprocess_code(self, code)
CodeExecutionServer.validate_code(self, code)
CodeExecutionServer.postprocess_result(self, result)
CodeExecutionServer.get_tool_name(self)
CodeExecutionServer.public_url(self)
BaseMCPServer._extract_user_identity(self, token_data)
ConnectorServer(*, name, description="", upstreams, {ENTRA}, auth_config=None)
RouterServer(config, auth_config=None)
GatewayServer(config, auth_config=None)
DispatcherServer(config, auth_config=None)
async RouterServer.run_http(self, host="127.0.0.1", port=8000)
async SidecarManager.start_all(self)
async SidecarManager.stop_all(self)
main(auth_config_factory=None)
init(target="all", output_dir="deployment")
install_skill(name="agora-workbench", output_dir="skills", force=False)
available_skills()

ToolRegistry(package=None)
ToolRegistry.register_tool(self, tool)
ToolRegistry.get_tool_by_name(self, name)
ToolRegistry.get_tool_by_id(self, tool_id)
ToolRegistry.get_tool_by_server_and_name(self, server_name, name)
ToolRegistry.get_id_by_name(self, name)
ToolRegistry.get_name_by_id(self, tool_id)
ToolRegistry.remove_tool_by_id(self, tool_id)
ToolRegistry.remove_tool_by_name(self, name)
discover_skills(skills_dir, domain="")
ToolSearchBackend.index(self, tools, skills=None, server_name="")
async ToolSearchBackend.search(self, query, top=5, category="all")
BM25ToolSearchBackend()
AzureAIToolSearchBackend(index_name=None, endpoint=None)
create_tool_search_backend(backend_type, **kwargs)
StateGraph(tools, domains_dir=None, extra_skill_dirs=None, domain_name=None, skills=None, state_descriptions=None)
StateGraph.overview(self, domain="")
StateGraph.from_state(self, state)
StateGraph.path(self, source, target)
StateGraph.tool_lookup(self, tool_name)
StateGraph.inject_bridges(self, bridges)

create_noop_auth_config(default_user_id="dev-user", default_tenant_id="dev-tenant")
create_entra_auth_config(client_id=None, tenant_id=None)
async TokenValidator.validate(self, token, *, request_path="/mcp", request_method="POST")
IdentityExtractor.extract(self, claims)
async CredentialProvider.get_token(self, scope)
async CredentialProvider.close(self)
EntraTokenValidator(client_id, tenant_id)
EntraCredentialProvider(client_id=None)
CredentialProviderTokenCredential(credential_provider)
NoOpTokenValidator(default_user_id="dev-user", default_tenant_id="dev-tenant")
NoOpIdentityExtractor(default_identity="dev-user@dev-tenant")
NoOpCredentialProvider(static_token="no-op-token")
TokenValidationError(message, status_code=401)
CredentialError(message, scope, original_error=None)

create_storage_credential(client_id=None)
AssetFetcher(credential=None)
async AssetFetcher.fetch_to_file(self, qualified_name, dest_path)
BlobFetcher(credential=None)
LocalFileFetcher(allowed_roots=None)
AssetPublisher(credential=None)
async AssetPublisher.close(self)
GuiPublisher(public_url_fn)
LocalFilePublisher(base_dir)
BlobPublisher(account_url, container, credential=None)
ServerPublisher(server_name, target_url=None, timeout=60.0, trust_http=False)
parse_destination_tag(destination)
DataLakeDataManager(allowed_local_roots=None, extra_fetchers=None, credential=None, artifact_resolver=None)
async DataLakeDataManager.get_cache_path(self, qualified_name)
DataLakeDataManager.get_asset_info(self, qualified_name)
DataLakeDataManager.list_available(self)
DataLakeDataManager.cleanup(self)
async DataLakeDataManager.aclose(self)
async ArtifactResolver.resolve(self, artifact_id)
SearchIndexArtifactResolver(credential, endpoint=None, index_name=None, credential_init_error=None)

CatalogConfig.from_yaml(path)
CatalogDB(db_path=":memory:", vec_dimensions=768)
CatalogDB.open(self)
CatalogDB.close(self)
CatalogDB.search(self, query, query_embedding=None, domain=None, source_type=None, top=10, hybrid_alpha=0.5)
CatalogDB.get_artifact(self, artifact_id)
CatalogDB.list_domains(self)
CatalogDB.execute_readonly(self, sql, max_rows=100)
CatalogDB.upsert_artifact(self, artifact_id, name, storage_uri, description=None, domain=None, source_type="local",
    content_type=None, size_bytes=None, indexed_at=None, embedding=None)
CatalogDB.delete_artifacts(self, artifact_ids)
CatalogIndexer(config, db, credential_provider=None, embedding_provider=None)
async CatalogIndexer.index(self)
register_catalog_tools(mcp, ctx, activity_publisher=None)

SessionConfig(max_sessions=100, timeout_minutes=30, cleanup_interval_seconds=300, data_manager_factory=None)
SessionManager(config=None)
ActivityPublisher(server_name, ui_url=None, queue_size=500, timeout_seconds=2.0)
ActivityPublisher.publish_nowait(self, event)
async ActivityPublisher.start(self)
async ActivityPublisher.stop(self)
"""
ENTRIES = re.findall(r"^(async )?([\w.]+)\((.*?)\)$", SIGNATURES, re.M | re.S)


def find(path):
    name, *members = path.split(".")
    return reduce(getattr, members, getattr(import_module(MODULE_OF[name]), name))


def default_of(target, parameter):
    if inspect.isclass(target) and issubclass(target, BaseModel):
        return target.model_fields[parameter.name].get_default(call_default_factory=True)
    if repr(parameter.default) == "<factory>":
        return next(field for field in dataclasses.fields(target) if field.name == parameter.name).default_factory()
    return parameter.default


@pytest.mark.parametrize(("is_async", "path", "parameters"), ENTRIES, ids=[path for _, path, _ in ENTRIES])
def test_a_signature_is_kept(is_async, path, parameters):
    target = find(path)
    before = inspect.signature(eval(f"lambda {' '.join(parameters.split())}: None", {"find": find})).parameters
    now = inspect.signature(target)
    assert inspect.iscoroutinefunction(target) == bool(is_async)

    by_position = [name for name, each in before.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    required = {name: name for name, each in before.items() if each.default is each.empty and name != "kwargs"}
    assert now.bind(**required).arguments == required
    assert now.bind_partial(*by_position).arguments == {name: name for name in by_position}
    for name, each in before.items():
        assert each.default is each.empty or default_of(target, now.parameters[name]) == each.default, name


def test_models_ignore_unknown_keys():
    config = find("ServerConfig")(name="a", description="b", type="uv", dependency_file="", colour="red")
    assert not hasattr(config, "colour")
    assert not hasattr(find("UpstreamConfig")(name="a", url="http://127.0.0.1:1", colour="red"), "colour")


@pytest.mark.parametrize(("host", "base"), [("127.0.0.1", "http://127.0.0.1:9100"), ("::1", "http://[::1]:9100")])
def test_a_sidecars_addresses(host, base):
    sidecar = find("SidecarConfig")(name="a", command=["a.py"], url_env_var="A_URL", port=9100, host=host)
    assert (sidecar.base_url(), sidecar.health_url()) == (base, f"{base}/health")


def test_a_sidecar_listens_on_loopback_only():
    with pytest.raises(ValueError, match="loopback only"):
        find("SidecarConfig")(name="a", command=["a.py"], url_env_var="A_URL", port=9100, host="0.0.0.0")


@pytest.mark.skipif(is_contained_root(), reason="root in a container builds in /var/cache")
def test_where_an_environment_lies_by_default(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    config, cache = find("ServerConfig")(name="lab", type="conda"), tmp_path / ".cache/mcp-envs/lab"
    assert (config.get_cache_dir(), config.get_build_dir()) == (cache, cache / "conda")
    assert config.get_python_path() == cache / "conda/bin/python"
