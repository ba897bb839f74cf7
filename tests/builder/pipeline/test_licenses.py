import pytest

from fpdiag.benchmark import publish, verify_dataset
from fpdiag.builder import build
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.builder.planning.generator_factory import GeneratorFactory
from fpdiag.builder.recipes.schema import GeneratorSpec
from fpdiag.core import FpdiagError
from support.corpora import format_hum_generator, make_vctk, write_audio, write_recipe

NDA = {"name": "NDA", "terms": "private"}
CC0 = {"name": "CC0", "terms": "permissive"}


@pytest.mark.parametrize(
    ("name", "use", "declared_license", "expected_terms"),
    [
        ("hifigan", "folder", NDA, "private"),
        ("hifigan", "folder", None, "permissive"),
        ("f5-tts", "folder", CC0, "non-commercial"),
        ("piper", "folder", None, "private"),
        ("mine", "folder", CC0, "permissive"),
        ("mine", "folder", None, "private"),
        ("griffin-lim", None, NDA, "private"),
    ],
)
def test_the_strictest_stated_terms_apply(name, use, declared_license, expected_terms):
    settings = {"origin": "a lab", "stand_in": False} if use else {}
    factory = GeneratorFactory(
        GeneratorSpec(name=name, use=use, settings=settings, licence=declared_license), GeneratorSetup()
    )
    assert factory.resolve_license(factory.create_generator()).terms == expected_terms


def test_private_terms_in_the_recipe_block_public_release(tmp_path, monkeypatch):
    monkeypatch.setattr("fpdiag.benchmark.workflows.publish.require_login", lambda: pytest.fail("The upload started."))
    corpus = make_vctk(tmp_path / "corpus", utterances_per_speaker=4)
    for path in corpus.rglob("*.txt"):
        write_audio(tmp_path / "clips" / f"{path.stem}.wav")
    entry = """{ name = "hifigan", use = "folder", settings = { origin = "a lab", stand_in = false }, \
        licence = { name = "NDA", terms = "private" } }"""
    (tmp_path / "machine.toml").write_text('workers = 1\n[generators.hifigan]\nfolder = "clips"')
    built = build(
        write_recipe(tmp_path, [entry, format_hum_generator("high", 5000)]),
        corpus,
        tmp_path,
        machine=tmp_path / "machine.toml",
    )
    assert (built.manifest.licence.name, built.manifest.licence.note) == ("NDA", "Also stated: MIT.")
    assert "NDA" in (built.path / "README.md").read_text()
    with pytest.raises(FpdiagError, match="NDA"):
        publish(built.path, public=True)

    # Release 0.1.0 stored the permissive license in the generator's record, and NDA only in the recipe.
    private, permissive = built.manifest.generators
    generators = [private.model_copy(update={"licence": permissive.licence}), permissive]
    built.manifest.model_copy(update={"generators": generators}).write(built.path / "manifest.json")
    with pytest.raises(FpdiagError, match="NDA"):
        publish(built.path, public=True)
    assert "the stricter NDA" in verify_dataset(built.path)[0]
