"""The sentences that tell an agent what became of its variables and files."""

from .history import Entry

_MAX_NAMED = 20

FILES_SAVED = "Files were saved. Send one only if the user asks for it."
REPLACED = "Your earlier session was closed or has expired. This is a new, empty one."
NODE_LOST = "The session's variables, files and installed packages were lost with its node. Make them again."


def after_loss(checkpoint: int | None, undone: list[Entry]) -> str:
    if checkpoint is None:
        return "All variables are gone (lost); files remain. Run again whatever you need."
    again = "No earlier cell needs to be run again."
    if undone:
        named = "; ".join(map(_label, undone[:_MAX_NAMED]))
        more = f"; and {len(undone) - _MAX_NAMED} more" if len(undone) > _MAX_NAMED else ""
        again = f"Run these again: {named}{more}."
    return f"Variables were rolled back to the end of cell {checkpoint}. {again} Files are not rolled back."


def left_out(skipped: dict[str, str], verb: str) -> str:
    named = "; ".join(f"{name} ({reason})" for name, reason in list(skipped.items())[:_MAX_NAMED])
    more = ", ".join(list(skipped)[_MAX_NAMED:200])
    return f"These variables could not be {verb}, so make them again: {named}{f'; {more}' if more else ''}."


def _label(entry: Entry) -> str:
    first_line = entry["code"].strip().partition("\n")[0][:60]
    what = ": ".join(filter(None, [entry["description"][:60], f"`{first_line}`" if first_line else ""]))
    return f"cell {entry['number']} ({what}{'' if entry['success'] else ', which failed'})"
