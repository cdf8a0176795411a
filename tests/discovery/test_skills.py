import pytest

from agora_workbench import discover_skills
from tests.discovery.files import write

pytestmark = pytest.mark.unit

DESCRIPTION = "Use when: it's café time"
CLEAN = f'---\nname: rain\ndescription: "{DESCRIPTION}"\nstates: [a.x, a.y]\n---\n# Rain\n'
FORMS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "blank line first": f"\n{CLEAN}".encode(),
    "unquoted colon": CLEAN.replace('"', "").encode(),
    "folded": CLEAN.replace(f'"{DESCRIPTION}"', ">\n  Use when: it's\n  café time").encode(),
    "colon over two lines": CLEAN.replace(f'"{DESCRIPTION}"', "Use when: it's\n  café time").encode(),
    "colon on the next line": CLEAN.replace(f' "{DESCRIPTION}"', "\n  Use when: it's café time").encode(),
    "metadata list": CLEAN.replace("states: [a.x, a.y]", "metadata:\n\tstates:\n\t- a.x\n\t- a.y").encode(),
    "metadata text": CLEAN.replace("states: [a.x, a.y]", 'metadata:\n  states: "a.x, a.y"').encode(),
    "no-break spaces": CLEAN.replace("name: ", "name:\N{NO-BREAK SPACE}").encode(),
    "colour codes": CLEAN.replace("café", "\x1b[31mcafé\x1b[0m").encode(),
    "all at once": CLEAN.replace('"', "").replace("\n", " \r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_skills_load_as_people_save_them(tmp_path, form):
    (tmp_path / "rain").mkdir()
    (tmp_path / "rain/SKILL.md").write_bytes(FORMS[form])
    [skill] = discover_skills(tmp_path, domain="weather")
    assert (skill.name, skill.description, skill.states) == ("rain", DESCRIPTION, ["a.x", "a.y"])
    assert skill.domain == "weather" and skill.content.strip().startswith("---") and "# Rain" in skill.content


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Use on sample #4: it's odd", "Use on sample #4: it's odd"), ("Rain  # to do", "Rain"), (">\n  A #1", "A #1")],
)
def test_a_hash_in_a_description_is_not_a_comment(tmp_path, written, meant):
    write(tmp_path, {"a.md": f"---\nname: a\ndescription: {written}\n---"})
    assert discover_skills(tmp_path)[0].description == meant


def test_loose_files_are_found_in_order_with_the_default_domain(tmp_path):
    write(tmp_path / "chem/skills", {"b.md": "---\nname: 2024\n---", "a/c.md": CLEAN})
    skills = discover_skills(tmp_path / "chem/skills")
    assert [(skill.name, skill.domain) for skill in skills] == [("rain", "chem"), ("2024", "chem")]
    assert (skills[0].content, skills[0].path) == (CLEAN, str(tmp_path / "chem/skills/a/c.md"))


def test_a_skills_other_files_are_not_skills_and_are_not_logged(tmp_path, caplog):
    other = "---\nname: other\ndescription: A template\n---"
    write(tmp_path, {"rain/SKILL.md": CLEAN, "rain/NOTES.md": "# Notes", "rain/references/a.md": other})
    assert [skill.name for skill in discover_skills(tmp_path)] == ["rain"]
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# Just text", "does not start with front matter"),
        ("---\nname: x\n", "no closing"),
        ("---\ndescription: x\n---", "no `name`"),
        ("---\nname: x\nstates: [a\n---", "not valid YAML"),
        ("---\nname: x\nstates: {a: b}\n---", "`states`"),
        ("---\n- a\n---", "key: value"),
        (CLEAN, "already has the name"),
        pytest.param(CLEAN + "x" * 300_000, "256 KiB", id="huge"),
    ],
)
def test_a_skipped_skill_is_logged_with_the_reason(tmp_path, caplog, text, reason):
    write(tmp_path, {"a/SKILL.md": CLEAN, "z/SKILL.md": text})
    assert [skill.name for skill in discover_skills(tmp_path)] == ["rain"]
    assert "z/SKILL.md" in caplog.text and reason in caplog.text


def test_linked_folders_are_followed_and_loops_end(tmp_path):
    write(tmp_path, {"elsewhere/SKILL.md": CLEAN, "skills/notes.txt": ""})
    (tmp_path / "skills/rain").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "skills/loop").symlink_to(tmp_path / "skills")
    assert [skill.name for skill in discover_skills(tmp_path / "skills")] == ["rain"]


def test_a_missing_folder_is_logged(tmp_path, caplog):
    assert discover_skills(tmp_path / "none") == [] and "does not exist" in caplog.text
