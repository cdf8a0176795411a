"""The names that programs may import. A name can be added here, but never taken away."""

AW = "agora_workbench"
CE = "agora_workbench.code_execution"

# The whole of each module's `__all__`.
EXPORTS = {
    AW: """
        AssetSpec BaseMCPServer CodeExecutionResult CodeExecutionServer ConnectorServer DispatcherConfig
        DispatcherServer GatewayConfig GatewayPolicy GatewayServer ReturnSpec RouterConfig RouterServer SandboxConfig
        ServerConfig SidecarConfig Skill State StateTransition ToolDefinition ToolParameter ToolRegistry UpstreamConfig
        WorkbenchError WorkerConfig discover_skills
    """,
    f"{AW}.activity_ui": "configure_logging",
    f"{AW}.auth": """
        AccessToken AuthConfig Caller CredentialError CredentialProvider CredentialProviderTokenCredential
        EntraCredentialProvider EntraIdentityExtractor EntraTokenValidator IdentityExtractor NoOpCredentialProvider
        NoOpIdentityExtractor NoOpTokenValidator OidcTokenValidator StaticTokenValidator TokenValidationError
        TokenValidator create_entra_auth_config create_noop_auth_config create_oidc_auth_config
        create_static_auth_config current_caller get_current_user_identity
    """,
    f"{AW}.base": "BaseMCPServer",
    CE: """
        AssetSpec CodeExecutionResult CodeExecutionServer ReturnSpec SandboxConfig ServerConfig ServerPublisher
        SidecarConfig Skill State StateTransition ToolDefinition ToolParameter ToolRegistry discover_skills
    """,
    f"{CE}.activity_publisher": "ActivityPublisher",
    f"{CE}.auth": """
        AccessToken AuthConfig CredentialError CredentialProvider CredentialProviderTokenCredential
        EntraCredentialProvider EntraIdentityExtractor EntraTokenValidator IdentityExtractor NoOpCredentialProvider
        NoOpIdentityExtractor NoOpTokenValidator OidcTokenValidator StaticTokenValidator TokenValidationError
        TokenValidator create_entra_auth_config create_noop_auth_config create_oidc_auth_config
        create_static_auth_config
    """,
    f"{CE}.auth.base": """
        AccessToken AuthConfig CredentialError CredentialProvider IdentityExtractor TokenValidationError TokenValidator
    """,
    f"{CE}.auth.entra": """
        CredentialProviderTokenCredential EntraCredentialProvider EntraIdentityExtractor EntraTokenValidator
        create_entra_auth_config
    """,
    f"{CE}.auth.noop": "NoOpCredentialProvider NoOpIdentityExtractor NoOpTokenValidator create_noop_auth_config",
    f"{CE}.catalog_tools": "CatalogToolsContext register_catalog_tools",
    f"{CE}.data_access": """
        ArtifactResolver AssetFetcher AssetPublisher AssetResolutionMiddleware BlobFetcher BlobPublisher DataAccessError
        DataLakeDataManager GuiPublisher HttpFetcher LocalFileFetcher LocalFilePublisher S3Fetcher S3Publisher
        SearchIndexArtifactResolver ServerPublisher create_storage_credential parse_destination_tag
    """,
    f"{CE}.data_access.catalog": "CatalogConfig CatalogDB CatalogIndexer SearchConfig SourceConfig",
    f"{CE}.data_access.fetchers": "AssetFetcher BlobFetcher HttpFetcher LocalFileFetcher S3Fetcher",
    f"{CE}.data_access.publishers": """
        AssetPublisher BlobPublisher GuiPublisher LocalFilePublisher S3Publisher ServerPublisher parse_destination_tag
    """,
    f"{CE}.sessions": """
        MaxSessionsReachedError SessionConfig SessionContext SessionManager SessionNotFound get_current_user_identity
    """,
    f"{CE}.sidecar": "SidecarError SidecarManager",
    f"{CE}.skills": "Skill discover_skills",
    f"{CE}.tool_registry": "ReturnSpec State StateTransition ToolDefinition ToolParameter ToolRegistry",
    f"{CE}.tool_registry.tool_registry": "ToolRegistry",
    f"{CE}.tool_registry.tool_schema": "ReturnSpec State StateTransition ToolDefinition ToolParameter",
    f"{CE}.tools": "BM25ToolSearchBackend StateGraph create_tool_search_backend",
    f"{CE}.tools.search": "AzureAIToolSearchBackend BM25ToolSearchBackend StateGraph create_tool_search_backend",
    f"{CE}.tools.search.state_graph": "StateGraph",
    f"{CE}.tools.tool_search": "SearchCategory ToolInfo ToolKey ToolSearchBackend ToolSearchResult",
    f"{AW}.clients": "copilot_server openai_agents_server",
    f"{AW}.connector": """
        BridgeEdge ConnectorServer DispatcherConfig DispatcherServer GatewayConfig GatewayPolicy GatewayServer
        RouterConfig RouterServer UpstreamConfig WorkerConfig
    """,
    f"{AW}.connector.cli": "main",
    f"{AW}.deployment.cli": "available_skills init install_skill main",
}

# The public names of modules that also hold our own.
ALSO_IMPORTABLE = {
    f"{AW}.errors": "ConfigError MissingExtraError WorkbenchError",
    f"{CE}.server": "CodeExecutionServer",
    f"{CE}.code_execution_models": """
        AssetSpec CodeExecutionResult RayHostConfig ServerConfig SidecarConfig ToolCallRecord
    """,
    f"{CE}.data_access.artifact_resolvers": "ArtifactResolver SearchIndexArtifactResolver",
    f"{CE}.data_access.catalog.config": "CatalogConfig SearchConfig SourceConfig",
    f"{CE}.data_access.catalog.db": "CatalogDB",
    f"{CE}.data_access.catalog.indexer": "CatalogIndexer",
    f"{CE}.data_access.credentials": "create_storage_credential",
    f"{CE}.data_access.manager": "DataLakeDataManager",
    f"{CE}.data_access.resolution": "AssetResolutionMiddleware",
    f"{AW}.connector.base": "ConnectorServer",
    f"{AW}.connector.models": """
        BridgeEdge ConnectorConfig DispatcherConfig GatewayConfig GatewayPolicy RouterConfig UpstreamConfig WorkerConfig
    """,
}
