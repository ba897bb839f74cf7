import json
from base64 import b64decode
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.benchmark.listening.agreement import compute_fleiss_kappa, find_majority
from fpdiag.benchmark.listening.make import make_listening_test
from fpdiag.benchmark.listening.schema import ListeningKey
from fpdiag.benchmark.listening.score import score_listening_test
from fpdiag.core.dataset import open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.license import UNSTATED_LICENSE
from support.browser import open_page
from support.datasets import CONDITIONS, LABELS, make_toy_dataset


@pytest.fixture(scope="module")
def listening_test(toy_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("listening")
    return directory, make_listening_test(toy_dataset, directory, per_condition=3, per_emotion=2)


def write_ratings(path, listener, trials, answer):
    path.write_text("listener,trial,answer\n" + "".join(f"{listener},{trial.id},{answer(trial)}\n" for trial in trials))
    return path


def detect_only_mp3(trial):
    if trial.study == "emotion":
        return trial.group
    return "different" if trial.group == "mp3-32" else "same"


def test_kappa_of_the_published_worked_example():
    # 14 raters, 10 subjects and 5 categories, as in Wikipedia's article on Fleiss' kappa.
    counts = [
        [0, 0, 0, 0, 14],
        [0, 2, 6, 4, 2],
        [0, 0, 3, 5, 6],
        [0, 3, 9, 2, 0],
        [2, 2, 8, 1, 1],
        [7, 7, 0, 0, 0],
        [3, 2, 6, 3, 0],
        [2, 5, 3, 2, 2],
        [6, 5, 2, 1, 0],
        [0, 2, 2, 3, 7],
    ]
    assert compute_fleiss_kappa(counts) == pytest.approx(0.210, abs=5e-4)


@given(st.integers(0, 5).flatmap(lambda n: st.lists(st.integers(0, n).map(lambda k: [k, n - k]), max_size=6)))
def test_kappa_is_a_number_or_none(counts):
    kappa = compute_fleiss_kappa(counts)
    assert kappa is None or -1 - 1e-9 <= kappa <= 1 + 1e-9


def test_a_tie_has_no_majority():
    assert find_majority({"same": 2, "different": 2}) is None
    assert find_majority({"happy": 2, "sad": 1, "angry": 1}) == "happy"


def test_the_page_is_blind_and_the_sample_is_balanced(listening_test, toy_dataset):
    directory, key = listening_test
    page = (directory / "listen.html").read_text()
    assert not [name for name in (*CONDITIONS, *LABELS, "s0_test") if name in page]
    pairs = [trial for trial in key.trials if trial.study == "difference"]
    assert Counter(trial.group for trial in pairs) == dict.fromkeys([*CONDITIONS, None], 3)
    assert len({(trial.group, trial.clips[0].split("__")[1]) for trial in pairs}) == 12  # each generator once
    assert {trial.clips[0].endswith(trial.group) for trial in pairs if trial.group} == {True, False}

    dataset = open_dataset(toy_dataset)
    stored = {
        clip.id: clip.flac
        for split_id in dataset.manifest.split_ids
        for clip in dataset.read_clips(split_id.config, split_id.split)
    }
    embedded = json.loads(page.split('type="application/json">')[1].split("</script>")[0])["trials"]
    audio = {trial["id"]: [b64decode(url.split(",")[1]) for url in trial["clips"]] for trial in embedded}
    assert audio == {trial.id: [stored[row_id] for row_id in trial.clips] for trial in key.trials}


def test_key_of_another_test_is_not_overwritten(listening_test, toy_dataset):
    directory, key = listening_test
    assert make_listening_test(toy_dataset, directory, per_condition=3, per_emotion=2) == key
    with pytest.raises(FpdiagError, match="another test"):
        make_listening_test(toy_dataset, directory, per_condition=3, per_emotion=2, seed=1)
    assert ListeningKey.read(directory / "key.json") == key


def test_private_audio_and_empty_tests_are_refused(toy_dataset, tmp_path):
    private = make_toy_dataset(tmp_path / "private", train=1, test=1, ood=1, licence=UNSTATED_LICENSE)
    with pytest.raises(FpdiagError, match="does not allow"):
        make_listening_test(private, tmp_path / "out")
    with pytest.raises(FpdiagError, match="nothing to listen to"):
        make_listening_test(toy_dataset, tmp_path / "out", per_condition=0, per_emotion=0)
    assert not (tmp_path / "out").exists()


def test_votes_kappa_and_the_gate(listening_test, tmp_path):
    directory, key = listening_test
    for name in ("a", "b", "b again"):
        write_ratings(tmp_path / f"{name}.csv", name[0], key.trials, detect_only_mp3)
    write_ratings(tmp_path / "c.csv", "c", key.trials[:1], lambda _: "different")
    scores = score_listening_test(directory, tmp_path)
    study = scores.difference
    assert (study.listeners, study.complete_listeners, study.fleiss_kappa) == (3, 2, 1)
    assert {name: group.hit_majorities for name, group in study.groups.items()} == {"bd-10": 0, "hf-30": 0, "mp3-32": 3}
    assert study.groups["bd-10"].hit_votes == 1 / 7
    assert study.identical_pairs.hit_votes == 0
    pairs = [trial for trial in key.trials if trial.group in CONDITIONS]
    assert study.gate.agreement == sum(trial.transparent != (trial.group == "mp3-32") for trial in pairs) / 9
    assert study.gate.passes_heard == sum(trial.transparent for trial in pairs if trial.group == "mp3-32")
    assert [group.hit_majorities for group in scores.emotion.groups.values()] == [2] * 4
    assert scores.prosody_control


def test_spreadsheet_export_has_the_same_scores(listening_test, tmp_path):
    directory, key = listening_test
    clean = write_ratings(tmp_path / "clean.csv", "a", key.trials, detect_only_mp3)
    saved = tmp_path / "saved.CSV"
    saved.write_text(
        "My ratings\n\n" + clean.read_text().upper().replace(",", " ; ") + ";;\n", "utf-16", newline="\r\n"
    )
    assert score_listening_test(directory, saved) == score_listening_test(directory, clean)


def test_one_name_in_several_unicode_forms_is_one_listener(listening_test, tmp_path):
    directory, key = listening_test
    names = ["Zo\u00eb Li", "Zoe\u0308 Li", "ZO\u00cb\u00a0 LI"]
    for index, name in enumerate(names):
        write_ratings(tmp_path / f"{index}.csv", name, key.trials[index::3], detect_only_mp3)
    study = score_listening_test(directory, tmp_path).difference
    assert (study.listeners, study.complete_listeners) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,t000,same", "line 2: this test has no trial"),
        ("a,{id},happy", "'happy' is invalid"),
        (",{id},same", "names no listener"),
        ("a,{id},same\na,{id},different", "line 3: 'a' answers"),
        ("a,{id},", "no answers"),
    ],
)
def test_bad_ratings_are_refused(listening_test, tmp_path, rows, message):
    directory, key = listening_test
    (tmp_path / "bad.csv").write_text("listener,trial,answer\n" + rows.format(id=key.trials[0].id))
    with pytest.raises(FpdiagError, match=message):
        score_listening_test(directory, tmp_path)


def test_make_rate_in_a_browser_and_score(fpdiag, toy_dataset, tmp_path):
    directory = tmp_path / "test"
    completed = fpdiag(
        "listen", "make", "--dataset", toy_dataset, "--out", directory, "--per-condition", 1, "--per-emotion", 1
    )
    assert str(toy_dataset) in completed.stdout
    trials = {trial.id: trial for trial in ListeningKey.read(directory / "key.json").trials}
    with open_page(directory / "listen.html", width=390) as page:
        assert page.evaluate("new Set(Array.from({length: 20}, () => createSession().order.join())).size") > 10
        page.click("#start")
        for index in range(len(trials)):
            if index == 2:
                page.reload()
                page.click("#resume-buttons button")
            assert page.inner_text("#count") == f"{index + 1} of {len(trials)}"
            for audio in page.locator("audio").all():
                assert page.locator("#answers button").first.is_disabled()
                audio.evaluate("a => new Promise(resolve => { a.onended = resolve; a.play(); })")
            answer = detect_only_mp3(trials[page.evaluate(f"session.order[{index}]")])
            page.get_by_role("button", name=answer, exact=True).click()
        assert page.is_visible("#finished")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "ratings.csv")
    scores = score_listening_test(directory, tmp_path / "ratings.csv")
    rated_trials = [*scores.difference.trials, *scores.emotion.trials]
    assert {trial.id: trial.majority for trial in rated_trials} == {
        trial.id: detect_only_mp3(trial) for trial in trials.values()
    }
    output = fpdiag("listen", "score", directory, tmp_path / "ratings.csv").stdout
    assert "kappa: undefined" in output
    assert "Prosody control" in output
