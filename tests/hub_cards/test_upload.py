import hashlib
import shutil

import pytest

from fpdiag.benchmark import publish, verify_dataset
from fpdiag.builder.writer.dataset_writer import DatasetWriter
from fpdiag.core.dataset import open_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import get_marker_path
from fpdiag.hub_cards.upload import UploadManifest, upload_repo, validate_no_secrets
from support.hub_client import connect_loopback_hub

CARD = b"---\nlicense: mit\n---\n\n# Toy\n\n## Scores\n\n1\n"
GATE = b"extra_gated_prompt: Ask first\n"


@pytest.fixture
def hub(tmp_path):
    with connect_loopback_hub(tmp_path / "cache") as server:
        yield server


def add_gate(card):
    return card.replace(b"---\n", b"---\n" + GATE, 1)


def edit_remote_file(repo, name, edit):
    repo.commit("main", repo.get_files() | {name: edit(repo.get_files().get(name))})


@pytest.mark.parametrize("repo_type", ["dataset", "model", "space"])
def test_a_card_edit_on_the_hub_is_merged_or_rejected(hub, repo_type):
    upload_repo({"README.md": CARD}, "lab/toy", repo_type, public=False)
    repo = hub.repos[f"{repo_type}s", "lab/toy"]
    edit_remote_file(repo, "README.md", lambda card: add_gate(card).replace(b"\n1\n", b"\nOne\n"))
    updated_files = {"README.md": CARD.replace(b"\n1\n", b"\n2\n")}
    with pytest.raises(FpdiagError, match="## Scores"):
        upload_repo(updated_files, "lab/toy", repo_type, public=True)
    assert (repo.private, len(repo.commits)) == (True, 3)

    edit_remote_file(repo, "README.md", lambda card: card.replace(b"## Scores", b"## Notes"))
    assert upload_repo(updated_files, "lab/toy", repo_type, public=True).changed
    assert all(text in repo.get_files()["README.md"] for text in (GATE, b"\nOne\n", b"\n2\n"))
    assert not upload_repo(updated_files, "lab/toy", repo_type, public=True).changed


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "removed.json", "added.json"])
def test_another_file_edited_on_the_hub_is_not_overwritten(hub, name):
    files = {"config.json": b"1", "model.safetensors": b"1"}
    upload_repo(files | {"removed.json": b"1"}, "lab/toy", "model", public=False)
    repo = hub.repos["models", "lab/toy"]
    edit_remote_file(repo, name, lambda _: b"edited")
    files["added.json"] = b"1"
    with pytest.raises(FpdiagError, match=f"edits made on the Hub to {name}"):
        upload_repo(files, "lab/toy", "model", public=True)
    assert repo.private
    upload_repo(files | {name: b"edited"}, "lab/toy", "model", public=True)
    assert repo.get_files()[name] == b"edited"


def test_the_template_of_a_new_repo_is_replaced_unless_it_was_edited(hub):
    template = {"README.md": add_gate(b"---\nlicense: other\n---\n\nWelcome\n"), "index.html": b"Welcome"}
    files = {"README.md": CARD, "index.html": b"Board"}
    repo = hub.add_repo("spaces", "lab/new", private=True, files=template)
    upload_repo(files, "lab/new", "space", public=False)
    assert [text in repo.get_files()["README.md"] for text in (GATE, b"mit", b"Welcome")] == [True, True, False]
    edit_remote_file(hub.add_repo("spaces", "lab/edited", True, template), "index.html", lambda _: b"Mine")
    with pytest.raises(FpdiagError, match=r"index\.html"):
        upload_repo(files, "lab/edited", "space", public=False)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_card_published_without_a_merge_base_is_merged(hub, is_edited):
    manifest = UploadManifest(restricted=False, files={"README.md": hashlib.sha256(CARD).hexdigest()}).model_dump_json()
    files = {"README.md": add_gate(CARD) if is_edited else CARD, "fpdiag-upload.json": manifest.encode()}
    repo = hub.add_repo("models", "lab/toy", private=True, files=files)
    card = CARD if is_edited else CARD.replace(b"\n1\n", b"\n2\n")
    upload_repo({"README.md": card}, "lab/toy", "model", public=True)
    assert (GATE if is_edited else b"\n2\n") in repo.get_files()["README.md"]


def test_a_local_card_edit_survives_a_rebuild_and_is_published(hub, toy_dataset, tmp_path):
    directory = shutil.copytree(toy_dataset, tmp_path / "toy")
    manifest = open_dataset(directory).manifest
    card_path = directory / "README.md"
    get_marker_path(directory, "dataset").touch()

    def rebuild(*config_names):
        configs = {name: {"test": manifest.configs[name]["test"]} for name in config_names}
        DatasetWriter(directory, tmp_path / "staging", None).commit_dataset(
            manifest.model_copy(update={"configs": configs})
        )

    rebuild("default", "bd-10")
    card_path.write_bytes(add_gate(card_path.read_bytes()) + b"\n## Contact\n\nAnna\n")
    rebuild("default")
    assert verify_dataset(directory) == []
    publish(directory, "lab/toy", public=True)
    repo = hub.repos["datasets", "lab/toy"]
    assert all(text in repo.get_files()["README.md"] for text in (GATE, b"Anna", b'load_dataset("lab/toy"'))

    card_path.unlink()
    rebuild("default")
    publish(directory, "lab/toy", public=True)
    assert GATE in repo.get_files()["README.md"]


def test_a_root_home_directory_matches_no_path(monkeypatch):
    files = {"README.md": b"See https://example.org/home/anna/ and /data/vctk."}
    for home in ("/", "", "/home/anna"):
        monkeypatch.setenv("HOME", home)
        validate_no_secrets(files)
    with pytest.raises(FpdiagError, match="path in your home"):
        validate_no_secrets({"README.md": b"From /home/anna/vctk"})
