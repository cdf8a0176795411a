"""Getting data into sessions, and results out of them."""

from typing import TYPE_CHECKING

from ..._lazy import lazy_exports

if TYPE_CHECKING:
    from .artifact_resolvers import ArtifactResolver, SearchIndexArtifactResolver
    from .credentials import create_storage_credential
    from .errors import DataAccessError
    from .fetchers import AssetFetcher, BlobFetcher, HttpFetcher, LocalFileFetcher, S3Fetcher
    from .manager import DataLakeDataManager
    from .publishers import (
        AssetPublisher,
        BlobPublisher,
        GuiPublisher,
        LocalFilePublisher,
        S3Publisher,
        ServerPublisher,
        parse_destination_tag,
    )
    from .resolution import AssetResolutionMiddleware

__all__ = [
    "ArtifactResolver",
    "AssetFetcher",
    "AssetPublisher",
    "AssetResolutionMiddleware",
    "BlobFetcher",
    "BlobPublisher",
    "DataAccessError",
    "DataLakeDataManager",
    "GuiPublisher",
    "HttpFetcher",
    "LocalFileFetcher",
    "LocalFilePublisher",
    "S3Fetcher",
    "S3Publisher",
    "SearchIndexArtifactResolver",
    "ServerPublisher",
    "create_storage_credential",
    "parse_destination_tag",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        ".artifact_resolvers": "ArtifactResolver SearchIndexArtifactResolver",
        ".credentials": "create_storage_credential",
        ".errors": "DataAccessError",
        ".fetchers": "AssetFetcher BlobFetcher HttpFetcher LocalFileFetcher S3Fetcher",
        ".manager": "DataLakeDataManager",
        ".publishers": "AssetPublisher BlobPublisher GuiPublisher LocalFilePublisher S3Publisher ServerPublisher "
        "parse_destination_tag",
        ".resolution": "AssetResolutionMiddleware",
    },
)
