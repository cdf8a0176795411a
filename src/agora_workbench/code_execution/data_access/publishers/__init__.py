"""Publishers: each takes a session's results to one kind of destination."""

from .base import AssetPublisher, parse_destination_tag
from .gui import GuiPublisher
from .peer import ServerPublisher
from .stores import BlobPublisher, LocalFilePublisher, S3Publisher

__all__ = [
    "AssetPublisher",
    "BlobPublisher",
    "GuiPublisher",
    "LocalFilePublisher",
    "S3Publisher",
    "ServerPublisher",
    "parse_destination_tag",
]
