"""Reading a YAML file that a person wrote into a validated model. Every error names the file and the line."""

import codecs
import dataclasses
import difflib
import os
import re
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union

import yaml
from pydantic import AliasChoices, BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails

from .errors import ConfigError, reason_of
from .yaml_text import MAX_DEPTH, VARIABLE, CheckedScanner, hide_braces, show_braces

MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_VALUES = 500_000
MAX_PROBLEMS_SHOWN = 10

Model = TypeVar("Model", bound=BaseModel)

_NULL = "tag:yaml.org,2002:null"
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_TEXT_TYPES = (str, Path, SecretStr)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def load_yaml_model(
    path: Path | str, model: type[Model], *, verbatim: Collection[str] = (), unused: Collection[str] = ()
) -> Model:
    """Read `path` as `model`, or raise `ConfigError`.

    `${NAME}` and `${NAME:-default}` in values come from the environment, except under the top-level keys in `verbatim`.
    A top-level key in `unused` is left out if it needs a variable that is not set. The caller resolves paths.
    """
    return _Document(Path(path), verbatim, unused).validate(model)


def read_text_file(path: Path) -> str:
    """The text of a settings file in UTF-8, UTF-16 or UTF-32, with Unix line ends. Raises `ConfigError`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for a settings file.")
    unmarked = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8-sig"
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), unmarked)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    # Old Windows tools end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


class _Document:
    """One file's nodes, converted under the guidance of the model's annotations."""

    def __init__(self, path: Path, verbatim: Collection[str], unused: Collection[str]) -> None:
        self._path = path
        self._verbatim = verbatim
        self._unused = unused
        self._left_out: set[str] = set()
        self._values = 0
        self._constructor = yaml.constructor.SafeConstructor()
        self._lines: dict[tuple[Any, ...], int] = {}

    def validate(self, model: type[Model]) -> Model:
        root = self._parse(read_text_file(self._path))
        if root is None or root.tag == _NULL:
            data = {}
        elif isinstance(root, yaml.MappingNode):
            data = {key: value for key, value in self._convert(root, model, ()).items() if key not in self._left_out}
        else:
            raise self._error(root, "expected settings in the form `key: value`.")
        try:
            return model.model_validate(data)
        except ValidationError as error:
            raise ConfigError(self._describe(error.errors())) from None

    def _parse(self, text: str) -> yaml.Node | None:
        try:
            root = _compose(hide_braces(text))
            if root is not None:
                self._check_shape(root, 0, set())
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ConfigError(f"{self._path}, line {line}: remove the control character.") from None
        except RecursionError:
            raise ConfigError(f"{self._path} is nested more than {MAX_DEPTH} levels deep.") from None
        return root

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> ConfigError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = error.problem or "invalid syntax"
        if error.context and error.context_mark and error.context_mark.line + 1 != line:
            problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        if pasted := re.search(r"(?m)(^ *|^ *-|^[ \w-]+:)\xa0", text):
            line, problem = text.count("\n", 0, pasted.start()) + 1, "found a no-break space. Use a plain one"
        elif text.split("\n")[line - 1].startswith("```"):
            problem = "remove the Markdown fence (```)"
        elif r"'\t'" in problem:
            problem = "found a tab. Use spaces"
        elif "undefined alias" in problem:  # its name may be a secret that starts with a star
            problem = "found an undefined alias. Quote a value that starts with '*'"
        elif "mapping values are not allowed" in problem:
            problem += ". Check the indentation, and quote any value that contains ': '"
        return ConfigError(f"{self._path}, line {line}: this is not valid YAML: {problem}.")

    def _check_shape(self, node: yaml.Node, depth: int, merged: set[int]) -> None:
        """Bound what aliases expand to, refuse repeated keys, and apply `<<` merges."""
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise self._error(node, f"with its aliases expanded, the file has more than {limits}.")
        if node.tag.startswith("!") or "python/" in node.tag:
            raise self._error(node, "YAML tags are not supported. Quote a value that starts with '!'.")
        if isinstance(node, yaml.ScalarNode):
            node.value = show_braces(node.value)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._check_shape(item, depth + 1, merged)
        elif isinstance(node, yaml.MappingNode):
            seen: dict[str, int] = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise self._error(key, "a key must be plain text.")
                key.value = show_braces(key.value)
                if key.value in seen and id(node) not in merged:
                    raise self._error(key, f"{key.value!r} is already set on line {seen[key.value]}. Keep one.")
                seen[key.value] = key.start_mark.line + 1
                self._check_shape(value, depth + 1, merged)
            self._constructor.flatten_mapping(node)
            merged.add(id(node))

    def _convert(self, node: yaml.Node, annotation: Any, place: tuple[Any, ...]) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        options = _options(annotation)
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, options, place)
        if isinstance(node, yaml.SequenceNode):
            item_type = _argument(options, (list, set, frozenset, tuple, Sequence), 0)
            return [self._convert(item, item_type, (*place, index)) for index, item in enumerate(node.value)]
        # Where text is expected, `name: 2024` and `description: no` mean what was typed.
        wants_text = all(option in _TEXT_TYPES for option in options if option is not types.NoneType)
        if node.tag == _NULL or (node.tag in _PLAIN_TAGS and not wants_text):
            try:
                return self._constructor.construct_object(node)
            except (ValueError, KeyError):
                return node.value
        if place[0] in self._verbatim:
            return node.value
        return VARIABLE.sub(lambda match: self._variable(match, node, place[0]), node.value)

    def _convert_mapping(self, node: yaml.MappingNode, options: list[Any], place: tuple[Any, ...]) -> dict[str, Any]:
        fields = _closest_fields(options, node)
        value_type = _argument(options, (dict, Mapping), 1)
        result = {}
        for key, value in node.value:
            name = key.value
            if fields is not None and name not in fields:
                raise self._error(key, _unknown_key(name, fields, place))
            self._lines[(*place, name)] = key.start_mark.line + 1
            # A key with nothing after it, such as a list whose items are all commented out, keeps its default.
            if fields is None or value.tag != _NULL or value.value or types.NoneType in _options(fields[name]):
                result[name] = self._convert(value, value_type if fields is None else fields[name], (*place, name))
        return result

    def _variable(self, match: re.Match[str], node: yaml.Node, section: str) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ and section in self._unused:
            self._left_out.add(section)
            return ""
        if name not in os.environ:
            advice = f"Set it, or write $${{{name}}} to keep the text as it is."
            raise self._error(node, f"the environment variable {name} is not set. {advice}")
        return os.environ[name]

    def _describe(self, errors: list[ErrorDetails]) -> str:
        """Pydantic's findings by line. The values themselves are left out, since they may be secrets."""
        problems: dict[tuple[Any, ...], str] = {}
        for error in errors:
            place: tuple[Any, ...] = ()
            # Parts that are not in the file name the members of a union.
            for part in error["loc"]:
                if (*place, part) in self._lines:
                    place = (*place, part)
            line = self._lines.get(place, 1)
            message = reason_of(error).replace("Input should", "should").rstrip(".")
            if error["type"] == "missing":
                # A key with nothing after it is in the file, so `place` already ends with it.
                place, message = (place if place == error["loc"] else (*place, error["loc"][-1])), "is required"
            elif error["type"] == "list_type":
                message = "should be a list, as in [first, second]"
            elif error["type"] in ("model_type", "dict_type", "dataclass_type", "model_attributes_type"):
                message = "should be settings in the form `key: value`"
            subject = f"{_dotted(place)}{' ' if message.startswith(('should', 'is ')) else ': '}" if place else ""
            problems.setdefault(place, f"{self._path}, line {line}: {subject}{message}.")
        # Of a union's members, the one that matched most deeply is the one that was meant.
        parents = {place[:length] for place in problems for length in range(len(place))}
        return "\n".join([text for place, text in problems.items() if place not in parents][:MAX_PROBLEMS_SHOWN])

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")


class _Loader(CheckedScanner, yaml.SafeLoader):
    pass


def _compose(text: str) -> yaml.Node | None:
    """libyaml is ten times faster, but its errors say less and deep nesting overflows its stack."""
    if yaml.__with_libyaml__:
        with suppress(yaml.YAMLError):
            depth = 0
            for event in yaml.parse(text, yaml.CSafeLoader):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                if depth > MAX_DEPTH:
                    raise RecursionError
            return yaml.compose(text, yaml.CSafeLoader)
    return yaml.compose(text, _Loader)


def _options(annotation: Any) -> list[Any]:
    """The members of a union, or the annotation itself."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _options(arguments[0])
    if origin in (Union, types.UnionType):
        return [option for argument in arguments for option in _options(argument)]
    return [annotation]


def _argument(options: list[Any], containers: tuple[type, ...], index: int) -> Any:
    return next((typing.get_args(option)[index] for option in options if typing.get_origin(option) in containers), Any)


def _fields(annotation: Any) -> dict[str, Any] | None:
    """The keys that a model or a dataclass takes, with their annotations. None where any key will do."""
    if typing.get_origin(annotation) is not None or not isinstance(annotation, type):
        return None
    if dataclasses.is_dataclass(annotation):
        return {field.name: field.type for field in dataclasses.fields(annotation)}
    if not issubclass(annotation, BaseModel) or annotation.model_config.get("extra") == "allow":
        return None
    fields = {}
    for name, field in annotation.model_fields.items():
        alias = field.validation_alias
        for key in (name, *(alias.choices if isinstance(alias, AliasChoices) else [alias])):
            if isinstance(key, str):
                fields[key] = field.annotation
    return fields


def _closest_fields(options: list[Any], node: yaml.MappingNode) -> dict[str, Any] | None:
    """The fields of the union member that the mapping is meant to be: by its tag, then by its keys."""
    if any((typing.get_origin(option) or option) in (dict, Mapping) for option in options):
        return None

    def fit(fields: dict[str, Any]) -> tuple[bool, int]:
        known = [(fields[key.value], value.value) for key, value in node.value if key.value in fields]
        tagged = any(typing.get_origin(kind) is Literal and value in typing.get_args(kind) for kind, value in known)
        return tagged, len(known)

    return max((fields for fields in map(_fields, options) if fields is not None), key=fit, default=None)


def _unknown_key(name: str, fields: Collection[str], place: tuple[Any, ...]) -> str:
    problem = f"unknown key {name!r}" + (f" in {_dotted(place)}" if place else "")
    if close := difflib.get_close_matches(name.lower(), fields, n=1):
        return f"{problem}. Did you mean {close[0]!r}?"
    nearest = difflib.get_close_matches(name.lower(), fields, n=1, cutoff=0)
    advice = f" The nearest valid key is {nearest[0]!r}; all of them: {', '.join(fields)}." if nearest else ""
    return f"{problem}.{advice}"


def _dotted(place: tuple[Any, ...]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
