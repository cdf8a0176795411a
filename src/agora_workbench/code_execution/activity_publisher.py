"""The documented import path of `ActivityPublisher`."""

from ..activity_ui.publisher import ActivityPublisher

__all__ = ["ActivityPublisher"]
