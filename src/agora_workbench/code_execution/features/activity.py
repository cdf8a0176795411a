"""What a code server adds to its activity page."""

from .feature import Feature


class ActivityFeature(Feature):
    pass
