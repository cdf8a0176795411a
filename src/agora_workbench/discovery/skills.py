"""Skills: Markdown instructions that an agent loads when a task calls for them."""

import codecs
import logging
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..paths import is_private_name
from ..yaml_text import load_yaml_text
from .tool_schema import state_token

logger = logging.getLogger(__name__)

MAX_SKILL_BYTES = 256 * 1024
_MAX_FRONT_MATTER_CHARACTERS = 32 * 1024
_MAX_NAME_CHARACTERS = 128
_SKIPPED_FOLDERS = {".git", ".venv", ".ipynb_checkpoints", "node_modules", "__pycache__", "__MACOSX"}
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# Colour codes and control characters come along with pasted text, and YAML refuses them.
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A `key: value` line with the more deeply indented lines that continue its value.
_PLAIN_FIELD = re.compile(r"^( *)([\w-]+):[ \t]+(\S.*(?:\n\1[ \t]+\S.*)*)", re.MULTILINE)
_HASH_IN_PROSE = re.compile(r"""description:\s+[^\s"'|>\[].*\s#\S""", re.DOTALL)


@dataclass(frozen=True)
class Skill:
    """Instructions for one kind of task. `content` is the whole Markdown file, front matter included."""

    name: str
    description: str = ""
    domain: str = ""
    states: list[str] = field(default_factory=list)
    content: str = ""
    path: str = ""


class _UnusableSkillError(Exception):
    """Why a file is skipped."""


def discover_skills(skills_dir: Path | str, domain: str = "") -> list[Skill]:
    """Load every `SKILL.md`, and every loose `*.md` with front matter, beneath a folder (or load that one file).

    `domain` defaults to the name of the folder that holds `skills_dir`. A file that cannot be used is logged with the
    reason and skipped.
    """
    root = Path(os.path.abspath(Path(skills_dir).expanduser()))
    if not root.exists():
        logger.warning("No skills were loaded from %s: it does not exist.", root)
        return []
    skills: dict[str, Skill] = {}
    for path, is_resource in [(root, False)] if root.is_file() else sorted(_markdown_files(root)):
        try:
            skill = _read_skill(path, domain or root.parent.name)
            if skill.name in skills:
                raise _UnusableSkillError(f"{skills[skill.name].path} already has the name '{skill.name}'")
        except _UnusableSkillError as reason:
            if not is_resource:
                logger.warning("Skipped the skill %s: %s.", path, reason)
        else:
            # A skill's references often have a `name` of their own; 0.2.0's nested skills also describe themselves.
            if not is_resource or skill.description or skill.states:
                skills[skill.name] = skill
    return list(skills.values())


def skill_summary(skill: Skill) -> dict[str, Any]:
    """A skill as `/catalog`, search backends and plans list it."""
    states = [state_token(state) for state in skill.states]
    return {"name": skill.name, "description": skill.description, "domain": skill.domain, "states": states}


def skill_folder(skill: Skill) -> Path | None:
    """The folder that belongs to a skill. A loose Markdown file has none."""
    path = Path(skill.path).absolute()
    return path.parent if path.name.lower() == "skill.md" and path.is_file() else None


def skill_files(skill: Skill) -> Iterator[str]:
    """A skill's other files, relative to its folder."""
    root = skill_folder(skill)
    for folder, subfolders, names in os.walk(root) if root else ():
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        public = (name for name in sorted(names) if not is_private_name(name))
        found = (os.path.relpath(os.path.join(folder, name), root) for name in public)
        yield from (name for name in found if name.lower() != "skill.md" and name.isprintable())


def _markdown_files(root: Path) -> Iterator[tuple[Path, bool]]:
    """Each Markdown file, and whether it is among the other files of some `SKILL.md`."""
    visited: set[str] = set()
    skill_folders: list[Path] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name not in _SKIPPED_FOLDERS)
        if any(name.lower() == "skill.md" for name in names):
            skill_folders.append(Path(folder))
        for name in names:
            if name.lower().endswith(".md") and not name.startswith("."):
                path = Path(folder, name)
                owners = [owner for owner in skill_folders if path.is_relative_to(owner)]
                if name.lower() == "skill.md" or not owners:
                    yield path, False
                elif path.relative_to(owners[-1]).parts[0] not in ("references", "assets", "scripts"):
                    yield path, True


def _read_skill(path: Path, domain: str) -> Skill:
    content = _read_text(path)
    fields = _front_matter(content)
    name, description = fields.get("name"), fields.get("description", "")
    if not isinstance(name, str) or not name.strip():
        raise _UnusableSkillError("its front matter has no `name`")
    if len(name) > _MAX_NAME_CHARACTERS:
        raise _UnusableSkillError(f"its `name` is longer than {_MAX_NAME_CHARACTERS} characters")
    if isinstance(description, list) and all(isinstance(item, str) for item in description):
        description = ", ".join(description)
    if not isinstance(description, str):
        raise _UnusableSkillError("its `description` is not text; put it in quotes")
    metadata = fields.get("metadata")
    states = fields.get("states") or (metadata.get("states") if isinstance(metadata, dict) else None) or []
    if isinstance(states, str):  # Agent Skills allows only text under `metadata`.
        states = re.findall(r"""[^\s,\[\]"']+""", states)
    if not isinstance(states, list) or not all(isinstance(state, str) for state in states):
        raise _UnusableSkillError("its `states` is not a list of state names")
    return Skill(name.strip(), description.strip(), domain, states, content, str(path))


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise _UnusableSkillError("it is a broken link or not a plain file")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SKILL_BYTES + 1)
    except OSError as error:
        raise _UnusableSkillError(f"it cannot be read ({error.strerror})") from error
    if len(data) > MAX_SKILL_BYTES:
        raise _UnusableSkillError(f"it is over {MAX_SKILL_BYTES // 1024} KiB; move detail into files beside it")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if utf16 else ("utf-8-sig", "cp1252"):
        try:
            return re.sub(r"\r\n?", "\n", data.decode(encoding))
        except UnicodeDecodeError:
            continue
    raise _UnusableSkillError("it is not text; save it as UTF-8")


def _front_matter(content: str) -> dict[str, Any]:
    match = _FRONT_MATTER.match(content)
    if not match:
        opened = content.lstrip().startswith("---")
        raise _UnusableSkillError(
            "its front matter has no closing `---` line"
            if opened
            else "it does not start with front matter (`name` and `description` between two `---` lines)"
        )
    if len(match[1]) > _MAX_FRONT_MATTER_CHARACTERS:
        raise _UnusableSkillError(f"its front matter is longer than {_MAX_FRONT_MATTER_CHARACTERS} characters")
    text = _UNPRINTABLE.sub("", match[1]).replace("\N{NO-BREAK SPACE}", " ")
    text = textwrap.dedent(re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(2), text))
    # Prose that starts on the next line and holds a colon would be read as a mapping.
    text = re.sub(r"(?m)^description:[ \t]*\n +(?![- ])", "description: ", text)
    # YAML would cut "Use on sample #4 and later" short, taking the rest for a comment.
    text = _PLAIN_FIELD.sub(lambda field: _quoted(field) if _HASH_IN_PROSE.match(field[0]) else field[0], text)
    try:
        try:
            fields = load_yaml_text(text)
        except yaml.YAMLError:
            fields = load_yaml_text(_PLAIN_FIELD.sub(_quote_if_invalid, text))
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or type(error).__name__
        raise _UnusableSkillError(f"its front matter is not valid YAML ({problem})") from error
    if not isinstance(fields, dict):
        raise _UnusableSkillError("its front matter is not `key: value` lines with a `name`")
    return fields


def _quote_if_invalid(match: re.Match[str]) -> str:
    """Mend prose that YAML refuses, as in `description: Use when: it rains`."""
    _, key, value = match.groups()
    try:
        load_yaml_text(match[0])
    except yaml.YAMLError:
        # A list or a quotation that is never closed is a mistake, not prose.
        closer = {"[": "]", "{": "}", '"': '"', "'": "'"}.get(value[0], "")
        if key not in ("name", "states", "metadata") and closer in value[1:]:
            return _quoted(match)
    return match[0]


def _quoted(match: re.Match[str]) -> str:
    indent, key, value = match.groups()
    return f"{indent}{key}: '{' '.join(value.split()).replace(chr(39), chr(39) * 2)}'"
