"""A rebuild after a plug-in was edited or repaired gives the result of a clean build."""

import shutil
import sys

import pytest

from fpdiag.builder import build
from fpdiag.core import FpdiagError
from fpdiag.core.plugins.sources import find_plugin_sources
from support.corpora import PLUGIN, format_hum_generator, make_vctk, write_recipe

UNRELIABLE_PLUGIN = f'''{PLUGIN}
from fpdiag.builder import Rejected


class Unreliable(Hum):
    """Rejects the utterances listed in the file $OUTAGE."""

    def synthesize(self, request):
        if request.source.id in Path(os.environ["OUTAGE"]).read_text().split():
            raise Rejected("outage")
        return super().synthesize(request)
'''


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_vctk(tmp_path_factory.mktemp("corpus"), utterances_per_speaker=30, seconds=0.2)


@pytest.fixture
def set_outage(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTAGE", str(tmp_path / "outage"))
    return lambda utterance_ids: (tmp_path / "outage").write_text(" ".join(utterance_ids))


def write_unreliable_recipe(directory, high_settings="", tables=""):
    generators = [
        format_hum_generator("low", 1500, class_name="Unreliable"),
        format_hum_generator("high", 5000, high_settings),
    ]
    recipe = write_recipe(directory, generators, tables=tables)
    (directory / "hum.py").write_text(UNRELIABLE_PLUGIN)
    return recipe


def list_utterance_ids(corpus):
    return sorted(path.stem for path in corpus.rglob("*.txt"))


def get_content_hashes(report):
    return {
        str(split_id): report.manifest.configs[split_id.config][split_id.split].content_hash
        for split_id in report.manifest.split_ids
    }


def test_rejections_of_an_aborted_build_are_not_cached(corpus, tmp_path, set_outage):
    recipe = write_unreliable_recipe(tmp_path)
    set_outage(list_utterance_ids(corpus))
    with pytest.raises(FpdiagError, match="20 consecutive clips"):
        build(recipe, corpus, tmp_path, workers=2)
    set_outage([])
    repaired = build(recipe, corpus, tmp_path, workers=1)
    assert (repaired.manifest.dropped, repaired.manifest.generators[0].rejections) == ([], {})
    assert get_content_hashes(repaired) == get_content_hashes(build(recipe, corpus, tmp_path / "clean", workers=1))


def test_scattered_failures_do_not_stop_a_resumed_build_and_are_final_once_it_finishes(corpus, tmp_path, set_outage):
    set_outage(list_utterance_ids(corpus)[::2])
    with pytest.raises(FpdiagError, match="high failed"):
        build(write_unreliable_recipe(tmp_path, ', faults = { "*" = "silent" }'), corpus, tmp_path, workers=1)
    recipe = write_unreliable_recipe(tmp_path)
    resumed = build(recipe, corpus, tmp_path, workers=1)
    assert len(resumed.manifest.dropped) > 20
    set_outage([])
    assert build(recipe, corpus, tmp_path, workers=1).manifest == resumed.manifest


def test_cached_clips_do_not_hide_a_generator_that_broke_before_an_extension(corpus, tmp_path, set_outage):
    set_outage([])
    build(write_unreliable_recipe(tmp_path, tables="[splits]\nmax_per_speaker = 15"), corpus, tmp_path, workers=1)
    set_outage(list_utterance_ids(corpus))
    with pytest.raises(FpdiagError, match="low failed on 20 consecutive clips"):
        build(write_unreliable_recipe(tmp_path), corpus, tmp_path, workers=1)


@pytest.mark.parametrize(("entry_point", "runs_on"), [("tone_plugin:Hum", "server"), ("tone_plugin.py:Hum", "cpu")])
def test_editing_a_plugin_or_its_helper_invalidates_its_cached_clips(
    tmp_path, monkeypatch, request, entry_point, runs_on
):
    corpus = make_vctk(tmp_path / "corpus", utterances_per_speaker=4, seconds=0.2)
    recipe = write_recipe(
        tmp_path,
        [format_hum_generator("low", 1500).replace("hum.py:Hum", entry_point), format_hum_generator("high", 5000)],
    )
    source = PLUGIN.replace("0.03 *", "tone_helper.GAIN *").replace("import os", "import os, tone_helper")
    source += f"Hum.runs_on = {runs_on!r}\n"
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("tone_plugin", "tone_helper")])
    hashes = []
    for plugin, gain in ((source, 0.03), (source, 0.005), (source.replace("0.002 *", "0.0001 *"), 0.005)):
        (tmp_path / "tone_plugin.py").write_text(plugin)
        (tmp_path / "tone_helper.py").write_text(f"GAIN = {gain}")
        hashes.append(get_content_hashes(build(recipe, corpus, tmp_path, workers=1))["default/test"])
    assert len(set(hashes)) == 3
    shutil.rmtree(tmp_path / ".fpdiag-cache")
    assert get_content_hashes(build(recipe, corpus, tmp_path, workers=1))["default/test"] == hashes[-1]


def test_relative_lazy_and_dynamic_imports_are_followed(tmp_path, monkeypatch):
    files = {
        "lab_tts/__init__.py": "",
        "lab_tts/engine.py": "import json, numpy.linalg\ndef run():\n    from .dsp.filters import lowpass",
        "lab_tts/dsp/filters.py": "import importlib\nfrom .. import engine\nimportlib.import_module('lab_helper')",
        "lab_tts/unused.py": "",
        "lab_helper.py": "try:\n    import not_installed\nexcept ImportError:\n    pass",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    sources = find_plugin_sources("lab_tts.engine")
    assert sources.files.keys() == {"lab_tts", "lab_tts.engine", "lab_tts.dsp.filters", "lab_helper"}
    assert sources.versions.keys() == {"numpy"}
