"use strict";

const { id: testId, trials, answers: choices } = JSON.parse(document.getElementById("test").textContent);
const QUESTIONS = { difference: "Can you hear a difference between A and B?", emotion: "Which emotion is this?" };
const getElement = (id) => document.getElementById(id);
const trialsById = new Map(trials.map((trial) => [trial.id, trial]));
// Each listener has one storage key with this prefix, so starting a session overwrites no other.
const STORAGE_PREFIX = `fpdiag-listening-${testId}`;
const UNPLAYED_TOLERANCE_SECONDS = 0.05;
let session, sessionKey, currentTrial;
let downloadedAnswerCount = 0;

const countAnswers = (state) => Object.keys(state.answers).length;

// If storage is blocked or full, the test runs in memory under a warning.
function accessStorage(action) {
  try {
    return action(localStorage);
  } catch {
    getElement("storage-warning").hidden = false;
    return null;
  }
}

const readSession = (key) => accessStorage((storage) => JSON.parse(storage.getItem(key)));

// Another tab may have stored answers for this listener. The first answer to a trial is final.
function mergeStoredAnswers() {
  Object.assign(session.answers, readSession(sessionKey)?.answers);
}

function storeSession() {
  mergeStoredAnswers();
  accessStorage((storage) => storage.setItem(sessionKey, JSON.stringify(session)));
}

const getRandomInteger = () => crypto.getRandomValues(new Uint32Array(1))[0];

function createSession() {
  const studies = Object.keys(QUESTIONS);
  const order = trials
    .map((trial) => ({ id: trial.id, study: studies.indexOf(trial.study), sortKey: getRandomInteger() }))
    .sort((a, b) => a.study - b.study || a.sortKey - b.sortKey)
    .map((trial) => trial.id);
  return { listener: `listener-${getRandomInteger().toString(36)}`, order, answers: {} };
}

function showScreen(screen) {
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== screen;
  getElement("saving").hidden = screen === "welcome" || !Object.keys(session.answers).length;
}

function isFullyPlayed({ played, duration }) {
  let playedSeconds = 0;
  for (let index = 0; index < played.length; index++) playedSeconds += played.end(index) - played.start(index);
  return playedSeconds >= duration - UNPLAYED_TOLERANCE_SECONDS;
}

function pauseIfSilent(audio) {
  if (audio.muted || audio.volume === 0) audio.pause();
}

function createPlayer(source, name, onEnded) {
  const figure = getElement("player").content.firstElementChild.cloneNode(true);
  const audio = figure.querySelector("audio");
  figure.querySelector("figcaption").textContent = name;
  audio.setAttribute("aria-label", name);
  audio.src = source;
  audio.volume = session.volume ?? 1;
  audio.addEventListener("ended", onEnded);
  audio.addEventListener("play", () => {
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
    pauseIfSilent(audio);
  });
  audio.addEventListener("volumechange", () => {
    const { volume, muted } = audio;
    for (const other of document.querySelectorAll("audio")) Object.assign(other, { volume, muted });
    pauseIfSilent(audio);
    session.volume = volume;
    storeSession();
  });
  // Not every browser honors `noplaybackrate`.
  audio.addEventListener("ratechange", () => {
    if (audio.playbackRate !== 1) audio.playbackRate = 1;
  });
  return figure;
}

function showNextTrial() {
  currentTrial = trialsById.get(session.order.find((id) => !(id in session.answers)));
  if (!currentTrial) {
    getElement("players").replaceChildren();
    return showScreen("finished");
  }
  const trial = currentTrial;
  const buttons = choices[trial.study].map((answer) => {
    const button = Object.assign(document.createElement("button"), { textContent: answer, disabled: true });
    button.addEventListener("click", () => {
      session.answers[trial.id] = answer;
      storeSession();
      showNextTrial();
    });
    return button;
  });
  const unlockIfPlayed = () => {
    if ([...document.querySelectorAll("audio")].every(isFullyPlayed)) for (const button of buttons) button.disabled = false;
  };
  const names = trial.clips.length === 2 ? ["A", "B"] : ["Clip"];
  getElement("count").textContent = `${countAnswers(session) + 1} of ${trials.length}`;
  Object.assign(getElement("progress"), { max: trials.length, value: countAnswers(session) });
  getElement("question").textContent = QUESTIONS[trial.study];
  getElement("players").replaceChildren(...trial.clips.map((source, index) => createPlayer(source, names[index], unlockIfPlayed)));
  getElement("answers").replaceChildren(...buttons);
  showScreen("trial");
  getElement("question").focus();
}

function openSession(key, state) {
  sessionKey = key;
  session = state;
  storeSession();
  showNextTrial();
}

function showStoredSessions() {
  const keys = accessStorage((storage) => Object.keys(storage)) ?? [];
  const buttons = keys.filter((key) => key.startsWith(STORAGE_PREFIX)).sort().flatMap((key) => {
    const state = readSession(key);
    if (!state?.answers || !countAnswers(state)) return [];
    const textContent = `Resume ${state.listener}: ${countAnswers(state)} of ${trials.length} answered`;
    const button = Object.assign(document.createElement("button"), { textContent });
    button.addEventListener("click", () => openSession(key, state));
    return [button];
  });
  getElement("resume-buttons").replaceChildren(...buttons);
  getElement("sessions").hidden = !buttons.length;
}

getElement("start").addEventListener("click", () => {
  const state = createSession();
  openSession(`${STORAGE_PREFIX}-${state.listener}`, state);
});

getElement("save").addEventListener("click", () => {
  mergeStoredAnswers();
  const rows = Object.entries(session.answers).map(([trial, answer]) => `${session.listener},${trial},${answer}\n`);
  const href = URL.createObjectURL(new Blob(["listener,trial,answer\n", ...rows], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `ratings-${session.listener}.csv` }).click();
  downloadedAnswerCount = rows.length;
});

addEventListener("storage", () => {
  if (!session) return showStoredSessions();
  mergeStoredAnswers();
  if (currentTrial && currentTrial.id in session.answers) showNextTrial();
});

addEventListener("beforeunload", (event) => {
  const isStorageBroken = !getElement("storage-warning").hidden;
  if (session && isStorageBroken && countAnswers(session) > downloadedAnswerCount) event.preventDefault();
});

showStoredSessions();
