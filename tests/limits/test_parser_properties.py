"""Seeded property tests of references, search terms and front matter."""

import json
from contextlib import closing

import apsw
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agora_workbench.code_execution.data_access.code_references import references_in
from agora_workbench.discovery.skills import discover_skills
from agora_workbench.kernel.extensions.data_references import holds_reference, parse_reference, replace_in_value
from agora_workbench.search.terms import MAX_QUERY_WORDS, fts5_query, fts5_text, query_words, split_words

pytestmark = pytest.mark.unit

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)


def made_of(*pieces):
    """Text that is rich in a parser's own syntax, which random characters seldom hit."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=20).map("".join)


kinds = st.sampled_from(["blob", "local"])
addresses = st.text(st.characters(codec="utf-8", exclude_characters="<>\n"), min_size=1).filter(str.strip)
references = st.builds("<{0}>{1}</{0}>".format, kinds, addresses)
values = st.recursive(
    st.none() | st.text(max_size=5) | references,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
queries = made_of(*'"*():^-+{} ', "AND", "OR", "NOT", "NEAR(", "name:", "getCO2", "café", "降水量", "the", "\0", "ß")
prose = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1, max_size=40).filter(
    str.strip
)


@seeded
@given(kinds, addresses, st.booleans())
def test_a_reference_gives_back_its_kind_and_address(kind, address, closed):
    assert parse_reference(f" <{kind}>{address}{f'</{kind}>' * closed}\n") == (kind, address.strip())


@seeded
@given(values)
def test_replacing_changes_exactly_the_values_that_hold_a_reference(value):
    replaced = replace_in_value(value, lambda reference: 0)
    assert not holds_reference(replaced) and (replaced != value) == holds_reference(value)


@seeded
@given(st.lists(references, max_size=4), st.sampled_from(["", "%%time\n", "%pwd\n", "files = !ls\n", "len?\r\n"]))
def test_references_are_found_as_arguments_and_not_as_text(found, magic):
    used = "".join(f"read({reference!r})\n" for reference in found)
    as_text = "'<blob>a'\nx = '<blob>b' + y\n'<blob>c'.upper()\nf'<blob>{d}'  # '<blob>e'\n"
    assert sorted(references_in(magic + used + as_text)) == sorted(set(found))


@seeded
@given(made_of(*"\n\r\f\t ()'\\%!?=\0", "%%time", "%time ", "if x:", "'''", "f('<blob>a')", "<local>", "\ud800"))
@example("%%time\n" * 5000 + "f('<blob>a')")
@example(" " * 150_000 + "$")
def test_any_code_can_be_searched_for_references(code):
    assert all(map(parse_reference, references_in(code)))


@seeded
@given(queries)
def test_any_query_is_valid_fts5_and_finds_its_own_text(text):
    words = query_words(text)
    assert len(set(words)) == len(words) <= MAX_QUERY_WORDS and set(words) <= set(split_words(text))
    assert bool(words) == bool(fts5_query(text))
    if words:
        with closing(apsw.Connection(":memory:")) as database:
            database.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='porter unicode61')")
            database.execute("INSERT INTO texts VALUES (?)", [fts5_text(text)])
            assert database.execute("SELECT count(*) FROM texts(?)", [fts5_query(text)]).get == 1


@seeded
@given(st.lists(st.text("abcxyz", min_size=3, max_size=6), min_size=1, max_size=5))
def test_every_spelling_of_a_name_has_the_same_words(words):
    for name in ("_".join(words), "-".join(words).upper(), "".join(map(str.title, words))):
        assert split_words(name, keep_compounds=False) == words


@pytest.fixture(scope="module")
def skills_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("skills") / "SKILL.md"

    def read(text, encoding="utf-8", newline="\n"):
        path.write_text(text, encoding, newline=newline)
        return discover_skills(path)

    return read


@seeded
@given(prose, prose, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_front_matter_that_a_program_wrote_is_read_back(skills_in, name, description, encoding, newline, as_json):
    fields = {"name": name, "description": description}
    text = json.dumps(fields) + "\n" if as_json else yaml.safe_dump(fields, allow_unicode=True)
    [skill] = skills_in(f"---\n{text}---\nSteps\n---\n", encoding, newline)
    assert (skill.name, skill.description) == (name.strip(), description.strip())


@seeded
@given(made_of(*"\n\t[]{}\"'#|>?\\", ": ", "- ", "&a ", "*a", "!x ", "\ndescription: ", "\nstates: ", "\nmetadata:\n "))
@example('\ndescription: "\\UFFFFFFFF"')
@example('\ndescription: "\\ud83d"')
def test_any_front_matter_is_skipped_or_gives_a_skill_that_can_be_sent(skills_in, text):
    for skill in skills_in(f"---\nname: rain{text}\n---\n"):
        assert all(part.encode().decode() == part for part in (skill.name, skill.description, *skill.states))
