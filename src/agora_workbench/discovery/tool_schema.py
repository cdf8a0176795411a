"""How a domain tool is described."""

import builtins
import pkgutil
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainSerializer, PlainValidator, PrivateAttr

MAX_DEFAULT_CHARACTERS = 80


@dataclass(frozen=True, eq=False, init=False)
class State:
    """A stage of a workflow, such as `chemistry.molecule_parsed`. It equals, and hashes as, its token."""

    token: str
    description: str
    affordances: list[str]

    def __init__(self, token: str, description: str = "", affordances: Iterable[str] | None = None) -> None:
        phrases = [affordances] if isinstance(affordances, str) else list(affordances or ())
        object.__setattr__(self, "token", token)
        object.__setattr__(self, "description", description)
        object.__setattr__(self, "affordances", phrases)

    def __eq__(self, other: object) -> bool:
        return self.token == (other.token if isinstance(other, State) else other)

    def __hash__(self) -> int:
        return hash(self.token)

    def __str__(self) -> str:
        return self.token


def state_token(state: object) -> str:
    """The token of a `str`, a `State`, or an `Enum` member whose value is either."""
    if isinstance(state, Enum):
        return state_token(state.value if isinstance(state.value, str | State) else state.name)
    if isinstance(state, State | str):
        return str(state)
    raise ValueError(f"a state is a str, a State or an Enum member, not {state!r}")


def _state_tokens(states: Any) -> frozenset[str]:
    if isinstance(states, str | State | Enum) or not isinstance(states, Iterable):
        states = [] if states is None else [states]
    return frozenset(map(state_token, states))


@dataclass(frozen=True)
class TypeName:
    """A type that is known only by name, because the server does not import the code that defines it."""

    text: str
    qualified: str


@dataclass(frozen=True, repr=False)
class Expression:
    """A default value that is known only as source text."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _resolve_type(value: Any) -> Any:
    resolved = value
    if isinstance(value, str):
        try:
            resolved = getattr(builtins, value) if value.isidentifier() else pkgutil.resolve_name(value)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"the type {value!r} cannot be imported ({error}): write it as 'module.Class', "
                "or use `object` for a class that only the kernel's environment has"
            ) from error
    if isinstance(resolved, type | TypeName) or resolved is Any or typing.get_origin(resolved) is not None:
        return resolved
    raise ValueError(f"{value!r} is not a type: give a class, 'module.Class' or 'module:Class'")


def qualified_type_name(kind: Any) -> str:
    """`module.QualName`, without any type arguments."""
    if isinstance(kind, TypeName):
        return kind.qualified
    origin = typing.get_origin(kind) or kind
    return f"{origin.__module__}.{getattr(origin, '__qualname__', 'Any')}"


def type_text(kind: Any) -> str:
    """A type as a signature shows it."""
    if isinstance(kind, TypeName):
        return kind.text
    return kind.__qualname__ if isinstance(kind, type) else repr(kind).replace("typing.", "")


def default_text(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= MAX_DEFAULT_CHARACTERS else "..."


def _json_default(value: Any) -> Any:
    if isinstance(value, Enum):
        return _json_default(value.value)
    if isinstance(value, list | tuple | set | frozenset):
        return [_json_default(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _json_default(item) for key, item in value.items()}
    if isinstance(value, float) and value - value != 0:  # JSON has no infinity and no NaN.
        return repr(value)
    return value if value is None or isinstance(value, str | int | float) else repr(value)


_Type = Annotated[Any, PlainValidator(_resolve_type), PlainSerializer(qualified_type_name)]
_States = Annotated[frozenset[Any], PlainValidator(_state_tokens), PlainSerializer(sorted)]


class ToolParameter(BaseModel):
    """One parameter of a tool."""

    name: str
    type: _Type = Field(description="A class, or its name as `module.Class` or `module:Class`.")
    description: str = ""
    default: Annotated[Any, PlainSerializer(_json_default, when_used="json")] = None


class ReturnSpec(BaseModel):
    """One value that a tool returns, or one key of the dictionary that it returns."""

    name: str
    type: _Type = Field(description="A class, or its name as `module.Class` or `module:Class`.")
    description: str = ""


class StateTransition(BaseModel):
    """The workflow states that a tool starts from and leads to. They guide planning and are never enforced."""

    requires: _States = frozenset()
    produces: _States = frozenset()


class ToolDefinition(BaseModel):
    """A function that agents call from code. It is `name` in `module`, within the kernel's environment."""

    name: str
    description: str
    required_parameters: list[ToolParameter] = []
    optional_parameters: list[ToolParameter] = []
    return_spec: list[ReturnSpec] = []
    module: str | None = Field(default=None, description="Default: `{package}.{name}`, with the registry's package.")
    module_override: str | None = Field(default=None, description="Takes precedence over `module`.")
    server_name: str | None = None
    state_transition: StateTransition = Field(default_factory=StateTransition)
    affordances: list[str] = Field(default=[], description="Other phrases that a search should find this tool by.")
    id: int | None = Field(default=None, description="Set by the registry.")

    # Set for a plain function, whose own signature says more than two lists of parameters can.
    _signature: str = PrivateAttr("")

    @property
    def signature(self) -> str:
        """How to call the tool, such as `mean(values: list, trim: float = 0.0) -> float`."""
        if self._signature:
            return self._signature
        parameters = [f"{p.name}: {type_text(p.type)}" for p in self.required_parameters]
        parameters += (f"{p.name}: {type_text(p.type)} = {default_text(p.default)}" for p in self.optional_parameters)
        return f"{self.name}({', '.join(parameters)})"


def catalog_entry(tool: ToolDefinition) -> dict[str, Any]:
    """A tool as `/catalog` lists it."""
    return {**tool.model_dump(mode="json", exclude={"module_override"}), "signature": tool.signature}
