from types import SimpleNamespace

import pytest

from fpdiag.benchmark.listening.ratings import read_ratings
from fpdiag.benchmark.listening.schema import ANSWERS


@pytest.mark.parametrize("spelling", ["Zoe\u0308 O'Neil", "Zoë\u00a0O'Neil", "ZOË  O\u2019Neil"])
def test_spellings_of_one_name_are_one_listener(tmp_path, spelling):
    study, (answer, *_) = next(iter(ANSWERS.items()))
    key = SimpleNamespace(trials=[SimpleNamespace(id=trial_id, study=study) for trial_id in "ab"])
    path = tmp_path / "ratings.csv"
    path.write_bytes(f"listener,trial,answer\nZoë O'Neil,a,{answer}\n{spelling},b,{answer}\n".encode())
    assert read_ratings([path], key) == {"zoë o'neil": {"a": answer, "b": answer}}
