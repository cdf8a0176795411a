"""What a kernel may say. It runs the user's code, so nothing from it is believed before it has passed through here."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from ..code_execution_models import ToolCallRecord

Name = Annotated[str, StringConstraints(max_length=1000)]
Names = Annotated[dict[Name, Name], Field(max_length=10_000)]


class Display(BaseModel):
    mime_type: Literal["image/png", "image/jpeg", "image/svg+xml", "text/html", "text/markdown", "text/latex"]
    data: str = Field(max_length=2**20)
    metadata: dict[Literal["text"], Annotated[str, StringConstraints(max_length=10_000)]] = {}


class CellReport(BaseModel):
    value: str = Field(default="", max_length=2**20)
    error: str | None = Field(default=None, max_length=10_000)
    traceback: str = Field(default="", max_length=100_000)
    out_of_memory: bool = False
    interrupted: bool = False
    displays: list[Display] = Field(default_factory=list, max_length=200)
    note: str = Field(default="", max_length=2000)
    tool_calls: list[ToolCallRecord] = Field(default_factory=list, max_length=1000)
    variables: Names | None = None
    result: Any = None


class SnapshotReport(BaseModel):
    """`skipped` gives the reason for each variable that was left out."""

    skipped: Names = {}
    variables: Names = {}
    size_bytes: int = 0
    # Why nothing was loaded: a fault of the file, or one that may pass.
    damage: Name | None = None
    obstacle: Name | None = None


class Variable(BaseModel):
    type: Name
    repr: Name | None = None
