"""The `execute` operation: run a cell, and report whatever became of it."""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
import sys
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

from . import json_values, missing_files, tracebacks, variables
from .displays import Displays, close_if_shown

if TYPE_CHECKING:
    from .runtime import Runtime

MAX_VALUE_CHARACTERS = 500_000
_PLAIN = (int, float, bool, str, bytes)
_UNSET = object()
# Below this, no later cell could run, not even to raise the limit.
_MIN_RECURSION_LIMIT = 100


def execute(runtime: Runtime, args: dict[str, Any]) -> dict[str, Any]:
    shell, report = runtime.shell, {}
    # A batch's reply has no room for its inputs' figures.
    in_batch = "result_variable" in args
    displays = runtime.publisher.displays = Displays(runtime.folders["outputs"], args["number"], shown=not in_batch)
    shell.caught = None
    shell.execution_count = args["number"]
    try:
        with runtime.interruptible():
            _run(runtime, args, report)
        error = shell.caught
    except BaseException as raised:
        error = raised
    if sys.getrecursionlimit() < _MIN_RECURSION_LIMIT:
        sys.setrecursionlimit(_MIN_RECURSION_LIMIT)
    if os.getpid() != runtime.pid:
        # The cell forked, and this is the child. Only the kernel may answer.
        runtime.streams.flush()
        os._exit(_exit_code(error))
    try:
        with runtime.interruptible(again=True):
            _after_cell(runtime, args["code"], displays)
        error = error or shell.caught
    except BaseException as raised:
        error = error or raised
    runtime.streams.flush()
    runtime.streams.restore()
    if _exit_code(error):
        assert error
        report["error"] = tracebacks.summary(error)
        report["out_of_memory"] = isinstance(error, MemoryError)
        with contextlib.suppress(Exception):
            report["traceback"] = tracebacks.render(error)[-50_000:]
            report["note"] = missing_files.advice(runtime, error)
    report["interrupted"] = runtime.interrupts.received
    report["displays"], note = displays.finish(hurry=runtime.interrupts.received)
    report["note"] = f"{report.get('note', '')} {note}".strip()
    runtime.publisher.displays = shell.caught = None
    if (names := variables.outline(runtime)) != runtime.reported_variables:
        report["variables"] = runtime.reported_variables = names
    for hook in runtime.after_cell:
        hook(report)
    return report


def _run(runtime: Runtime, args: dict[str, Any], report: dict[str, Any]) -> None:
    code, prelude, number = args["code"], args.get("prelude"), args["number"]
    runtime.restore_helpers()
    runtime.namespace.update(args.get("variables") or {})
    for hook in runtime.before_cell:
        hook({**args.get("extras", {}), "input_names": list(args.get("variables") or ())})
    events = runtime.shell.events
    events.trigger("pre_execute")
    if events.callbacks["pre_run_cell"]:
        events.trigger("pre_run_cell", _info(code))
    if prelude and _is_python(prelude):
        runtime.runner.run(prelude, "<prelude>")
    elif prelude:
        code = prelude + code
    name = args.get("result_variable")
    inherited = runtime.namespace.get(name, _UNSET) if name and name not in args["variables"] else _UNSET
    value = runtime.runner.run(code, f"{tracebacks.CELL_PREFIX}{number}>")
    if value is not None:
        runtime.namespace["_"] = value
        report["value"] = _show(runtime, value)
    if not name:
        return
    result = runtime.namespace.get(name, _UNSET)
    # What the session left under that name is not this input's result.
    if result is _UNSET or (result is inherited and not re.search(rf"\b{name}\b", code)):
        report["note"] = f"The code did not set `{name[:100]}`, so there is no result."
        return
    if result is inherited and not _always_sets(code, name):
        # Whether it was set to the same object, changed in place or left alone cannot be told.
        report["note"] = f"The code may not have set `{name[:100]}`: it is still the session's own object."
    report["result"] = _result(runtime, result, args["result_limit"])


def _always_sets(code: str, name: str) -> bool:
    """Whether a statement outside any branch or loop assigns to `name`."""
    try:
        statements = ast.parse(code).body
    except SyntaxError:
        return False
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        for statement in statements
        if isinstance(statement, (ast.Assign, ast.AnnAssign, ast.AugAssign))
        for node in ast.walk(statement)
    )


def _after_cell(runtime: Runtime, code: str, displays: Displays) -> None:
    if runtime.interrupts.received:
        # Drawing them could outlast the grace after an interrupt, and the kernel would be killed for it.
        displays.discard_open_figures()
    events = runtime.shell.events
    events.trigger("post_execute")
    if events.callbacks["post_run_cell"]:
        events.trigger("post_run_cell", ExecutionResult(_info(code)))
    displays.add_open_figures()


def _info(code: str) -> ExecutionInfo:
    return ExecutionInfo(code, False, False, True, None)


def _is_python(source: str) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True


def _exit_code(error: BaseException | None) -> int:
    return 0 if error is None or (isinstance(error, SystemExit) and _means_success(error.code)) else 1


def _means_success(code: object) -> bool:
    return code is None or (isinstance(code, int) and code == 0)


def _show(runtime: Runtime, value: Any) -> str:
    if type(value) in _PLAIN:
        text = repr(value)
    else:
        formatter: Any = runtime.shell.display_formatter
        bundle = formatter.format(value)[0]
        text = runtime.publisher.keep(bundle)
        close_if_shown(value, bundle)
    if len(text) <= MAX_VALUE_CHARACTERS:
        return text
    # Too much for a frame; the output pipe bounds it and saves it.
    sys.stdout.write(f"\n{text}\n")
    return ""


def _result(runtime: Runtime, value: Any, limit: int) -> Any:
    """A batch input's result as JSON data, else as its repr. One over `limit` characters goes to a file."""
    try:
        text, file_name = json.dumps(value, allow_nan=False, default=_from_numpy), "result.json"
    except (TypeError, ValueError, RecursionError):
        value = repr(value)
        text, file_name = value, "result.txt"
    if len(text) <= limit:
        return json.loads(text) if file_name == "result.json" else value
    with open(os.path.join(runtime.folders["outputs"], file_name), "w", encoding="utf-8") as file:
        file.write(text)
    return f"<{len(text):,} characters, saved as {file_name} among this input's artifacts>"


def _from_numpy(value: Any) -> Any:
    """Anything else that JSON lacks, such as a set, makes the result its repr."""
    if not json_values.is_a(value, "numpy", "ndarray", "generic"):
        raise TypeError
    return json_values.from_numpy(value)
