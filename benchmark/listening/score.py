"""Majority votes, Fleiss' κ and agreement with the gate, from listeners' ratings."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from fpdiag.benchmark.listening.agreement import compute_fleiss_kappa, find_majority
from fpdiag.benchmark.listening.ratings import Ratings, read_ratings
from fpdiag.benchmark.listening.schema import ANSWERS, KEY_FILE, ListeningKey, Study, Trial
from fpdiag.core.schemas.base import Record


class TrialVotes(Trial):
    votes: dict[str, int]
    majority: str | None  # None for a tie


class GroupVotes(Record):
    """One condition or emotion. A hit is "different" for a condition, and the intended emotion for an emotion."""

    trials: int
    hit_votes: float  # fraction of all votes
    hit_majorities: int
    ties: int


class GateAgreement(Record):
    """Counts of the trials that have a majority, by gate result and majority answer."""

    passes_unheard: int
    passes_heard: int
    fails_unheard: int
    fails_heard: int
    agreement: float | None


class StudyScores(Record):
    listeners: int
    complete_listeners: int  # κ requires equal vote counts per trial, so it uses only these
    fleiss_kappa: float | None
    groups: dict[str, GroupVotes]
    identical_pairs: GroupVotes | None  # excluded from κ and from the gate agreement
    gate: GateAgreement | None
    trials: list[TrialVotes]


class ListeningScores(Record):
    """The results of a listening test.

    Attributes:
        format: The format version.
        test: The test id.
        dataset: The dataset name.
        prosody_control: Whether some emotions are changes of pitch, range and rate instead of prompts.
        difference: Scores of the difference study; None if it has no answers.
        emotion: Scores of the emotion study; None if it has no answers.
    """

    format: Literal[1] = 1
    test: str
    dataset: str
    prosody_control: bool
    difference: StudyScores | None
    emotion: StudyScores | None


def score_listening_test(
    test: str | os.PathLike[str], ratings: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
) -> ListeningScores:
    """Compute majority votes, Fleiss' kappa and agreement with the gate.

    Args:
        test: The directory that `make_listening_test` wrote, or its `key.json`.
        ratings: One or more files that listeners saved, or directories of them.

    Returns:
        The scores of each study.

    Raises:
        FpdiagError: If the key cannot be read, there are no answers, or a row has an unknown trial, no listener,
            or an invalid or conflicting answer.
    """
    path = Path(test)
    key = ListeningKey.read(path if path.is_file() else path / KEY_FILE)
    answers = read_ratings([ratings] if isinstance(ratings, str | os.PathLike) else ratings, key)
    return ListeningScores(
        test=key.id,
        dataset=key.dataset,
        prosody_control=key.prosody_control,
        difference=_score_study("difference", key, answers),
        emotion=_score_study("emotion", key, answers),
    )


def _score_study(study: Study, key: ListeningKey, ratings: Ratings) -> StudyScores | None:
    def count_votes(trial: Trial, listeners: Iterable[dict[str, str]]) -> dict[str, int]:
        counts = Counter(answers.get(trial.id) for answers in listeners)
        return {answer: counts[answer] for answer in ANSWERS[study]}

    trials = [trial for trial in key.trials if trial.study == study]
    listeners = [answers for answers in ratings.values() if any(trial.id in answers for trial in trials)]
    if not listeners:
        return None
    rated_trials = [
        TrialVotes(**dict(trial), votes=votes, majority=find_majority(votes))
        for trial in trials
        if any((votes := count_votes(trial, listeners)).values())
    ]
    names = dict.fromkeys(trial.group for trial in rated_trials)
    groups = {name: _summarize_group([trial for trial in rated_trials if trial.group == name]) for name in names}
    non_control_trials = [trial for trial in trials if trial.group]
    complete_listeners = [answers for answers in listeners if all(trial.id in answers for trial in non_control_trials)]
    vote_counts = [list(count_votes(trial, complete_listeners).values()) for trial in non_control_trials]
    return StudyScores(
        listeners=len(listeners),
        complete_listeners=len(complete_listeners),
        fleiss_kappa=compute_fleiss_kappa(vote_counts),
        groups={name: votes for name, votes in groups.items() if name},
        identical_pairs=groups.get(None),
        gate=_compute_gate_agreement(rated_trials) if study == "difference" else None,
        trials=rated_trials,
    )


def _summarize_group(trials: list[TrialVotes]) -> GroupVotes:
    expected_answer = "different" if trials[0].study == "difference" else str(trials[0].group)
    return GroupVotes(
        trials=len(trials),
        hit_votes=sum(trial.votes[expected_answer] for trial in trials)
        / sum(sum(trial.votes.values()) for trial in trials),
        hit_majorities=sum(trial.majority == expected_answer for trial in trials),
        ties=sum(trial.majority is None for trial in trials),
    )


def _compute_gate_agreement(trials: list[TrialVotes]) -> GateAgreement:
    counts = Counter((bool(trial.transparent), trial.majority) for trial in trials if trial.group and trial.majority)
    agreement_count = counts[True, "same"] + counts[False, "different"]
    return GateAgreement(
        passes_unheard=counts[True, "same"],
        passes_heard=counts[True, "different"],
        fails_unheard=counts[False, "same"],
        fails_heard=counts[False, "different"],
        agreement=agreement_count / counts.total() if counts else None,
    )
