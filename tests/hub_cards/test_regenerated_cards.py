import pytest

from fpdiag.attribution import train
from fpdiag.benchmark import leaderboard


@pytest.mark.parametrize("kind", ["model", "board"])
def test_a_card_edit_survives_regeneration(kind, toy_dataset, tmp_path):
    def generate_output(seed):
        if kind == "model":
            assert not train("shortcut", toy_dataset, tmp_path / "out", seed=seed, workers=1).reused
        else:
            leaderboard(tmp_path / "results", toy_dataset, tmp_path / "out")

    (tmp_path / "results").mkdir()
    generate_output(0)
    path = tmp_path / "out/README.md"
    path.write_text(path.read_text().replace("---\n", "---\nextra_gated_prompt: Ask\n", 1) + "\n## Contact\n\nAnna\n")
    generate_output(1)
    assert all(text in path.read_text() for text in ("extra_gated_prompt: Ask", "Anna"))
