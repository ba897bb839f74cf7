import pytest
from huggingface_hub import RepoCard
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.core.errors import FpdiagError
from fpdiag.hub_cards.card_merge import merge_card, merge_local_card

FIRST = "---\nlicense: mit\ntags:\n- a\nconfigs: [one]\n---\n\n# Toy\n\n## Splits\n\n1 row\n\n## Limits\n\nFew.\n"
SECOND = FIRST.replace("[one]", "[two]").replace("1 row\n", "2 rows\n\n## Conditions\n\nbd-10\n")
EDITS = [
    ("license: mit\n", "license: mit\nextra_gated_prompt: |\n  Ask first.\n"),
    ("license: mit\n", "license: mit\n# Agreed with the lab\n"),
    ("tags:\n- a\n", "tags: [a]\n"),
    ("# Toy\n", "# Toy\n\nBy our lab.\n"),
    ("## Limits\n", "## Contact\n\nA\n\n## Contact\n\nB\n\n## Limits\n"),
    ("Few.", "Many."),
]


def merge_readme(existing_card, generated_card):
    return merge_card(existing_card, generated_card, "README.md")


def apply_edits(card, edits):
    for old, new in edits:
        card = card.replace(old, new)
    return card


@given(st.lists(st.sampled_from(EDITS), unique=True))
def test_editing_and_regenerating_commute(edits):
    merged = merge_readme(apply_edits(merge_readme("", FIRST), edits), SECOND)
    assert merged == apply_edits(merge_readme("", SECOND), edits)
    assert merge_readme(merged, SECOND) == merged
    assert merge_readme(merged, FIRST) == apply_edits(merge_readme("", FIRST), edits)
    assert RepoCard(merged).data["configs"] == ["two"]


def test_deletions_and_appended_text_survive_but_configs_are_restored():
    edited = merge_readme("", FIRST).replace("tags:\n- a\nconfigs: [one]\n", "") + "\nThanks to Anna.\n"
    merged = RepoCard(merge_readme(edited, FIRST))
    assert merged.data.to_dict() == {"license": "mit", "configs": ["one"]}
    assert "Thanks to Anna." in merged.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1 row", "One row", "overwrite, in '## Splits'"),
        ("[one]", "[mine]", "overwrite, in 'configs:'"),
        ("mit", "[mit", "not valid YAML"),
        ("tags:", "license:", "each key once"),
    ],
)
def test_a_conflict_or_an_invalid_header_is_rejected(old, new, message):
    with pytest.raises(FpdiagError, match=message):
        merge_readme(merge_readme("", FIRST).replace(old, new), SECOND)


def test_deleting_a_conflicting_section_resolves_the_conflict():
    edited = merge_readme("", FIRST).replace("## Splits\n\n1 row", "## Notes\n\nOne row")
    assert all(text in merge_readme(edited, SECOND) for text in ("2 rows", "One row"))


def test_a_card_saved_on_windows_merges_the_same(tmp_path):
    edited = apply_edits(merge_readme("", FIRST), EDITS)
    (tmp_path / "README.md").write_text(edited, "utf-8-sig", newline="\r\n")
    assert merge_local_card(tmp_path, SECOND) == merge_readme(edited, SECOND)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_card_with_no_merge_base_keeps_its_additions_and_is_backed_up(tmp_path):
    edited = apply_edits(SECOND, EDITS)
    (tmp_path / "README.md").write_text(edited)
    merged = merge_local_card(tmp_path, FIRST)
    assert [text in merged for text in ("Ask first.", "## Contact", "1 row", "bd-10")] == [True, True, True, False]
    assert [path.read_text() for path in tmp_path.glob("README.*.md")] == [edited]
