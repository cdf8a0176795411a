"""What the tools' schemas say of time limits, which a program can change after they were registered."""

from fastmcp.tools import Tool

from ..code_execution_models import ServerConfig


def state_timeouts(config: ServerConfig, execute: Tool, batch: Tool) -> None:
    cap = config.max_timeout
    execute.parameters["properties"]["timeout"].update(
        default=min(config.default_timeout, cap), description=f"Seconds, at most {cap}."
    )
    # Its default is 0.2.0's, which is usually above the cap.
    batch.parameters["properties"]["timeout"]["description"] = (
        f"Seconds for each input. Any more than {cap} means {cap}."
    )
