from ...calling import close_quietly

__all__ = ["close_quietly"]
