"""The settings in `catalog.yaml`."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, SecretStr, ValidationError, field_validator, model_validator

from ....errors import ConfigError, reason_of
from ....paths import CATALOG_FILE
from ....yaml_files import load_yaml_model
from ..locations import local_path, parse_storage_uri, redact, scheme_of

KEYWORD_ONLY = ("none", "bm25", "keyword")


class FileOverride(BaseModel):
    """What one file has in place of its source's description and domain."""

    description: str | None = Field(default=None, description="What the file holds.")
    domain: str | None = Field(default=None, description="A label that searches can filter by.")


class SourceConfig(BaseModel):
    """A file, a folder or a storage prefix to catalog."""

    path: str = Field(min_length=1, description="A path, or a `file://`, `az://`, `s3://`, `gs://` or blob URL.")
    domain: str | None = Field(default=None, description="A label that searches can filter by.")
    description: str | None = Field(default=None, description="For the files that have none of their own.")
    files: dict[str, FileOverride] = Field(default={}, description="Overrides, by relative path or by file name.")
    samples: bool = Field(default=True, description="Keep a few rows of each table in its profile.")

    @field_validator("path", mode="before")
    @classmethod
    def _require_listable(cls, path: Any) -> Any:
        path = os.fspath(path) if isinstance(path, os.PathLike) else path
        if isinstance(path, str) and local_path(path) is None and parse_storage_uri(path) is None:
            raise ValueError("cannot be listed: use a path, or a file://, az://, s3://, gs:// or Azure blob URL")
        return path

    @field_validator("files", mode="before")
    @classmethod
    def _accept_bare_descriptions(cls, files: Any) -> Any:
        if not isinstance(files, dict):
            return {} if files is None else files
        return {name: {"description": item} if isinstance(item, str | None) else item for name, item in files.items()}

    @classmethod
    def from_option(cls, path: Path | str) -> Self:
        """The source that `--data` names. Raises `ConfigError`."""
        try:
            source = cls(path=str(path))
        except ValidationError as error:
            raise ConfigError(f"--data {redact(str(path))}: {reason_of(error.errors()[0])}.") from None
        if not scheme_of(source.path):
            source.path = os.path.abspath(os.path.expanduser(source.path))
            if not os.path.exists(source.path):
                raise ConfigError(f"--data names {source.path}, which does not exist.")
        return source

    @property
    def source_type(self) -> Literal["local", "blob"]:
        return "local" if scheme_of(str(self.path)) in ("", "file") else "blob"


class SearchConfig(BaseModel):
    """How searches are ranked. Without an embedding model they use keywords only."""

    embedding_model: str = Field(default="none", description="`none`, `local`, `azure-openai`, or `endpoint`'s model.")
    endpoint: str | None = Field(default=None, description="The base URL of an OpenAI-compatible API.")
    api_key: SecretStr | None = Field(default=None, description="The key for `endpoint` or for Azure OpenAI.")
    local_model: str | None = Field(
        default=None, description="For `local`: a Hugging Face name, or a folder of ONNX weights."
    )
    azure_openai_endpoint: str | None = Field(
        default=None, description="The resource's URL, or a deployment's whole URL."
    )
    azure_openai_deployment: str | None = Field(default=None, description="The deployment's name.")
    hybrid_alpha: float = Field(default=0.5, ge=0, le=1, description="0 ranks by vectors only, and 1 by keywords only.")

    @model_validator(mode="after")
    def _default_to_azure(self) -> Self:
        if self.azure_openai_endpoint and "embedding_model" not in self.model_fields_set:
            self.embedding_model = "azure-openai"
        return self


class SearchEntry(BaseModel):
    """A tool or a library that tool search should know."""

    name: str = Field(min_length=1, description="What code calls or imports.")
    description: str = Field(default="", description="What it is for.")


class CatalogConfig(BaseModel):
    """Everything in a `catalog.yaml`."""

    sources: list[SourceConfig] = Field(default=[], description="Where the data is.")
    search: SearchConfig = Field(default_factory=SearchConfig, description="How searches are ranked.")
    query_timeout_s: float = Field(
        default=5.0, gt=0, le=600, description="How long a `query_catalog` statement may run."
    )
    tools: list[SearchEntry] = Field(default=[], description="Functions to add to tool search.")
    libraries: list[SearchEntry] = Field(default=[], description="Installed libraries to add to tool search.")

    _file: Path | None = PrivateAttr(None)

    @classmethod
    def from_yaml(cls, path: Path | str) -> Self:
        """Read a file, and make its paths absolute. Raises `ConfigError`."""
        config = load_yaml_model(path, cls)
        config._file = Path(path).resolve()
        folder = Path(path).absolute().parent
        for source in config.sources:
            if not scheme_of(source.path):
                source.path = os.path.join(folder, os.path.expanduser(source.path))
        if config.search.local_model and (folder / config.search.local_model).is_dir():
            config.search.local_model = str(folder / config.search.local_model)
        return config

    @property
    def file(self) -> Path | None:
        """The file that the settings were read from."""
        return self._file


def find_catalog_config(named: Path | None, home: Path) -> CatalogConfig | None:
    """The catalog that a server names, else the one in its home folder, if there is one."""
    if named is None:
        return CatalogConfig.from_yaml(home / CATALOG_FILE) if (home / CATALOG_FILE).is_file() else None
    if not (path := home / named.expanduser()).is_file():
        raise ConfigError(f"The catalog {path} does not exist. Correct the server's `catalog` setting.")
    return CatalogConfig.from_yaml(path)
