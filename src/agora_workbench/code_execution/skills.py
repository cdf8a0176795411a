"""Skills: Markdown instructions that an agent loads when a task calls for them."""

from ..discovery.skills import Skill, discover_skills

__all__ = ["Skill", "discover_skills"]
