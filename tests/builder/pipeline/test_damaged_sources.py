from fpdiag.builder import build
from fpdiag.builder.pipeline import build as build_module
from support.corpora import make_vctk, write_recipe


def test_damaged_recordings_are_listed_and_do_not_abort_the_build(tmp_path, monkeypatch):
    corpus = make_vctk(tmp_path / "corpus", release="0.80")
    truncated, unreadable = corpus / "wav48/p225/p225_002.wav", corpus / "wav48/p226/p226_003.wav"
    truncated.write_bytes(truncated.read_bytes()[:9000])
    make_plan = build_module.make_plan

    def make_plan_and_remove_file(*arguments):
        """File permissions do not apply to root, so the file becomes unreadable by its removal."""
        plan = make_plan(*arguments)
        unreadable.unlink()
        return plan

    monkeypatch.setattr(build_module, "make_plan", make_plan_and_remove_file)
    manifest = build(write_recipe(tmp_path), corpus, tmp_path, workers=1).manifest
    assert {item.utterance: item.reason for item in manifest.dropped} == {
        "p225_002": "truncated",
        "p226_003": "unreadable",
    }
