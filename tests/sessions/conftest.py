from tests.core.conftest import agent, url

__all__ = ["agent", "url"]
