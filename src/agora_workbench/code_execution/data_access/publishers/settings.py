"""An item of `publishers` in `workbench.yaml`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from .base import AssetPublisher
from .peer import ServerPublisher
from .stores import BlobPublisher, LocalFilePublisher, S3Publisher

# For each type, the keys that it needs and the keys that it may have.
_KEYS = {
    "local": (["base_dir"], ["name"]),
    "blob": (["account_url", "container"], ["name", "credential", "prefix"]),
    "s3": (["bucket"], ["name", "prefix", "endpoint_url", "region", "access_key_id", "secret_access_key"]),
    "server": (["server_name"], ["target_url", "timeout", "trust_http"]),
}


class PublisherSettings(BaseModel):
    """One publisher. The keys are its constructor's arguments."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    type: Literal["local", "blob", "s3", "server"] = Field(description="The kind of destination.")
    name: str | None = Field(None, description="What the agent calls it in `to`. Default: the type.")
    base_dir: Path | None = Field(None, description="local: the folder.")
    account_url: str | None = Field(None, description="blob: the storage account's URL.")
    container: str | None = Field(None, description="blob: the container.")
    credential: str | None = Field(None, repr=False, description="blob: an account key or a shared access signature.")
    bucket: str | None = Field(None, description="s3: the bucket.")
    prefix: str = Field("", description="blob, s3: a folder in the container or bucket.")
    endpoint_url: str | None = Field(None, description="s3: the service, if it is not AWS.")
    region: str | None = Field(None, description="s3: the region.")
    access_key_id: str | None = Field(None, description="s3: default `AWS_ACCESS_KEY_ID`.")
    secret_access_key: str | None = Field(None, repr=False, description="s3: default `AWS_SECRET_ACCESS_KEY`.")
    server_name: str | None = Field(None, description="server: what the agent calls the peer.")
    target_url: str | None = Field(None, description="server: the peer's URL.")
    timeout: float = Field(60.0, gt=0, description="server: the longest silence, in seconds.")
    trust_http: bool = Field(False, description="server: allow plain HTTP.")

    @model_validator(mode="after")
    def _require_own_keys(self) -> Self:
        needed, optional = _KEYS[self.type]
        if missing := [key for key in needed if not getattr(self, key)]:
            raise ValueError(f"a {self.type} publisher needs {' and '.join(missing)}")
        if foreign := sorted(self.model_fields_set - {"type", *needed, *optional}):
            raise ValueError(
                f"a {self.type} publisher has no {foreign[0]}: its keys are {', '.join(needed + optional)}"
            )
        return self

    def build(self, base_dir: Path) -> AssetPublisher:
        """The publisher, with a relative folder taken from `base_dir`."""
        arguments = self.model_dump(include=self.model_fields_set - {"type", "name"})
        if self.name:
            arguments["destination_name"] = self.name
        if self.base_dir:
            arguments["base_dir"] = base_dir / self.base_dir.expanduser()
        kinds = {"local": LocalFilePublisher, "blob": BlobPublisher, "s3": S3Publisher, "server": ServerPublisher}
        return kinds[self.type](**arguments)
