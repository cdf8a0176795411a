"""Fetchers: each copies files from one kind of source."""

from .base import AssetFetcher
from .cloud import BlobFetcher, S3Fetcher
from .http import HttpFetcher
from .local import LocalFileFetcher

__all__ = ["AssetFetcher", "BlobFetcher", "HttpFetcher", "LocalFileFetcher", "S3Fetcher"]
