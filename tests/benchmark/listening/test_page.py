from pathlib import Path

import pytest
from playwright.sync_api import expect

from fpdiag.benchmark.listening.make import make_listening_test
from support.browser import open_page

PLAY = "audio => new Promise(resolve => { audio.onended = resolve; audio.play(); })"
GET_VOLUMES = "[...document.querySelectorAll('audio')].map(audio => audio.volume)"
STORAGE_FAULTS = {
    "blocked": "Object.defineProperty(window, 'localStorage', {get() { throw Error('SecurityError'); }})",
    "full": "Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }",
}


@pytest.fixture(scope="module")
def first_tab(toy_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    make_listening_test(toy_dataset, directory, per_condition=1, per_emotion=0)
    with open_page(directory / "listen.html") as tab:
        yield tab


@pytest.fixture
def open_tab(first_tab):
    first_tab.evaluate("localStorage.clear()")

    def open_tab(init_script=""):
        tab = first_tab.context.new_page()
        tab.add_init_script(init_script)
        tab.goto(first_tab.url)
        return tab

    yield open_tab
    for tab in first_tab.context.pages[1:]:
        tab.close()


def answer_trial(tab, answer):
    for audio in tab.locator("audio").all():
        audio.evaluate(PLAY)
    tab.get_by_role("button", name=answer, exact=True).click()


def download_answers(tab):
    with tab.expect_download() as download:
        tab.click("#save")
    return [line.rpartition(",")[2] for line in Path(download.value.path()).read_text().splitlines()[1:]]


def test_a_second_tab_loses_no_answer(open_tab):
    active_tab = open_tab()
    active_tab.click("#start")
    answer_trial(active_tab, "same")
    # As in a suspended tab, no storage event reaches this one.
    stale_tab = open_tab("addEventListener('storage', event => event.stopImmediatePropagation())")
    answer_trial(active_tab, "different")
    stale_tab.click("#resume-buttons button")
    expect(stale_tab.locator("#count")).to_have_text("3 of 4")
    answer_trial(stale_tab, "same")
    expect(active_tab.locator("#count")).to_have_text("4 of 4")

    new_tab = open_tab()
    get_color = "button => getComputedStyle(button).backgroundColor"
    assert len({new_tab.eval_on_selector(name, get_color) for name in ("#start", "#resume-buttons button")}) == 2
    new_tab.click("#start")
    answer_trial(new_tab, "different")
    new_tab.reload()
    expect(new_tab.locator("#resume-buttons button")).to_have_count(2)
    new_tab.get_by_role("button", name="3 of 4 answered").click()
    assert download_answers(new_tab) == ["same", "different", "same"]


@pytest.mark.parametrize("fault", STORAGE_FAULTS)
def test_unusable_storage_shows_a_warning_and_guards_unsaved_answers(open_tab, fault):
    is_unload_blocked = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    tab = open_tab(STORAGE_FAULTS[fault])
    tab.click("#start")
    assert tab.is_visible("#storage-warning")
    answer_trial(tab, "same")
    assert tab.evaluate(is_unload_blocked)
    assert download_answers(tab) == ["same"]
    assert not tab.evaluate(is_unload_blocked)


def test_one_volume_and_speed_apply_to_every_clip(open_tab):
    tab = open_tab()
    tab.click("#start")
    assert not tab.is_visible("#storage-warning")
    tab.eval_on_selector("audio", "audio => { audio.volume = 0.2; audio.playbackRate = 2; }")
    tab.wait_for_function(f"{GET_VOLUMES}[1] === 0.2 && document.querySelector('audio').playbackRate === 1")
    answer_trial(tab, "same")
    assert tab.evaluate(GET_VOLUMES) == [0.2, 0.2]
    tab.reload()
    tab.click("#resume-buttons button")
    assert tab.evaluate(GET_VOLUMES) == [0.2, 0.2]


def test_seeking_or_muting_does_not_unlock_the_answers(open_tab):
    tab = open_tab()
    tab.click("#start")
    tab.wait_for_function("[...document.querySelectorAll('audio')].every(audio => audio.readyState === 4)")
    for audio in tab.locator("audio").all():
        audio.evaluate("audio => { audio.currentTime = audio.duration - 0.05; }")
        audio.evaluate(PLAY)
    assert tab.locator("#answers button").first.is_disabled()
    play_muted = """audio => new Promise(resolve => {
        Object.assign(audio, {muted: true, onpause: () => resolve(audio.ended)}).play().catch(() => {});
    })"""
    assert tab.eval_on_selector("audio", play_muted) is False
    tab.eval_on_selector("audio", "audio => { audio.muted = false; }")
    answer_trial(tab, "same")
    expect(tab.locator("#count")).to_have_text("2 of 4")
