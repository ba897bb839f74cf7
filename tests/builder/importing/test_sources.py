"""Planning each layout. The audio files are empty, since a plan decodes none."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.builder import import_dataset
from fpdiag.builder.importing.labels import assign_generators, assign_ids
from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import LabeledClip, Source
from fpdiag.core import FpdiagError
from fpdiag.core.schemas.base import NAME_PATTERN


@pytest.fixture
def plan_files(tmp_path):
    def plan(names=(), texts=None, source="", **options):
        for name, text in (dict.fromkeys(names, "") | (texts or {})).items():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "source" / name).write_text(text)
        return import_dataset(tmp_path / "source" / source, "mine", tmp_path / "out", plan=True, **options)

    return plan


def test_class_directories_are_split_by_speaker(plan_files, tmp_path):
    names = [f"{label}/wavs/s{n % 5}/{n}.wav" for label in ("Mel GAN", "vits", "Bona-fide") for n in range(20)]
    report = plan_files([*names, "stray.wav"])
    assert report.rows == {"default/train": 32, "default/test": 8, "reference/train": 16, "reference/test": 4}
    assert (report.format, report.labels, report.speaker_count) == ("directories", ["Mel GAN", "vits"], 5)
    assert (report.split_method, report.kept_apart) == ("seeded", ["utterance", "speaker"])
    assert report.left_out == {"not in a class directory": ["stray.wav"]}
    assert report.license.terms == "private"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("pattern", ["{split}/{label}/{n}.wav", "{label}/{split}/{n}.wav"])
def test_split_directories_are_kept_and_unseen_labels_are_unknown(plan_files, pattern):
    classes = {"Train": ["a", "b"], "valid": ["a"], "eval": ["a", "c", "human"]}
    names = [
        pattern.format(split=split, label=label, n=n) for split in classes for label in classes[split] for n in "01"
    ]
    report = plan_files(names, real=["Human"], conditions=["BD-10"])
    expected = {"default/train": 4, "default/dev": 2, "default/test": 2, "reference/test": 2, "unknown/test": 2}
    assert report.rows == expected | {"bd-10/test": 2}
    assert (report.split_method, report.unknown_labels, report.kept_apart) == ("official", ["c"], [])


def test_fake_directory_contains_classes_unless_they_are_speakers(plan_files):
    names = [f"{parent}/{n}.wav" for parent in ("real", "fake/a", "fake/b") for n in range(5)]
    assert plan_files(names).labels == ["a", "b"]
    with pytest.raises(FpdiagError, match="two or more generators, and the source has fake"):
        plan_files(["real/a/0.wav"])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file_name,generator,speaker", "audio/{0}.wav,{1},{2}"),
        ("File list\n\nPath;Label;Speaker ID", "audio\\{0}.WAV;{1};{2}.0"),
        ("filename\tlabel\tsystem\tspeaker", "{0}\tspoof\t{1}\t{2}"),
    ],
)
def test_table_forms_give_one_plan(plan_files, header, row):
    rows = [row.format(f"c{n}", ["A07", "a07", "A07", "x/y"][n % 4], n % 5) for n in [*range(41), 0]]
    report = plan_files([f"audio/c{n}.wav" for n in range(40)], {"metadata.csv": "\n".join([header, *rows])})
    assert report.classes == {"A07": {"train": 24, "test": 6}, "x/y": {"train": 8, "test": 2}}
    assert report.kept_apart == ["speaker"]
    assert {reason: len(names) for reason, names in report.left_out.items()} == {
        "a missing file": 1,
        "listed more than once": 1,
    }


def test_audiofolder_takes_splits_from_its_directories(plan_files):
    tables = {f"{split}/metadata.csv": "file_name,label\n0.wav,a\n1.wav,b" for split in ("train", "test")}
    report = plan_files([f"{split}/{n}.wav" for split in ("train", "test") for n in "01"], tables)
    assert (report.rows, report.split_method) == ({"default/train": 2, "default/test": 2}, "official")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("file,model,vocoder\n0.wav,a,b", {}, "could be the column model or vocoder"),
        ("file,model,label\n0.wav,a,x\n1.wav,a,y\n2.wav,b,z", {}, "could be the column model or label"),
        ("file,kind\n0.wav,a", {}, "--column label=NAME"),
        ("file,label\n0.wav,a\n0.wav,b", {}, "listed as both 'a' and 'b'"),
        ("file,label,split\n0.wav,a,fold1", {}, "has the split 'fold1'"),
        ("file,label\n8.wav,a\n9.wav,b", {}, "2 for a missing file"),
        ("file,label\n0.wav,human\n1.wav,b", {"real": ["humn"]}, "Did you mean 'human'"),
        ("file,label\n0.wav,a\n1.wav,b", {"format": "tabel"}, "Did you mean 'table'"),
        ("file,label\n0.wav,a\n1.wav,b", {"config": "x"}, "takes no config"),
    ],
)
def test_bad_table_names_the_cause(plan_files, table, options, message):
    with pytest.raises(FpdiagError, match=message):
        plan_files(["0.wav", "1.wav", "2.wav"], {"list.txt": table}, source="list.txt", **options)


def test_mlaad_with_and_without_its_protocol(plan_files):
    models = {"train": ["tts_models/en/a", "b"], "dev": ["b", "c"], "eval": ["tts_models/en/a", "d", "d"]}
    paths = {
        (split, name): f"fake/en/{name.replace('/', '_')}/{split}.wav" for split in models for name in models[split]
    }
    tables = {}
    for (_, name), path in paths.items():
        table_name = f"{path.rpartition('/')[0]}/meta.csv"
        tables[table_name] = tables.get(table_name, "path|model_name|transcript\n") + f'./{path}|{name}|"Quoted\n'
    assert plan_files(paths.values(), tables).split_method == "seeded"
    rows = {split: [f"./{paths[split, name]},{name}" for name in models[split]] for split in models}
    report = plan_files(texts={f"lists/{split}.csv": "\n".join(["path,model_name", *rows[split]]) for split in rows})
    assert report.rows == {"default/train": 2, "default/dev": 1, "default/test": 1, "unknown/dev": 1, "unknown/test": 2}
    assert (report.format, report.labels, report.license.terms) == ("mlaad", ["b", "tts_models/en/a"], "non-commercial")


def test_asvspoof2019_tests_on_dev_and_treats_eval_as_unknown(plan_files):
    names, texts = [], {}
    for part, suffix, attacks in [("train", "trn", "12"), ("dev", "trl", "12"), ("eval", "trl", "789")]:
        rows = {f"LA_{part[0].upper()}_{n}": f"A0{n} spoof" for n in attacks} | {
            f"LA_{part[0].upper()}_0": "- bonafide"
        }
        names += [f"LA/ASVspoof2019_LA_{part}/flac/{key}.flac" for key in rows]
        protocol = f"LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.{part}.{suffix}.txt"
        texts[protocol] = "".join(f"LA_{part} {key} - {cells}\n" for key, cells in rows.items())
    report = plan_files(names, texts)
    assert report.rows == {
        "default/train": 2,
        "default/test": 2,
        "reference/train": 1,
        "reference/test": 2,
        "unknown/test": 3,
    }
    assert (report.labels, report.kept_apart) == (["A01", "A02"], ["speaker"])
    with pytest.raises(FpdiagError, match="line 2: 'LA_1 LA_E_7 spoof' is not a row"):
        plan_files(texts={protocol: "\nLA_1 LA_E_7 spoof"})


@pytest.mark.parametrize("row", ["{} {} F - - - AC2 {} spoof -", "{} {} F - {} spoof"])
def test_asvspoof5_divides_train_because_its_attacks_are_disjoint(plan_files, row):
    train = "\n".join(row.format(f"T_{n % 5}", f"T_0{n}", f"A0{n % 2}") for n in range(20))
    texts = {"ASVspoof5.train.tsv": train, "ASVspoof5.eval.track_1.tsv": row.format("E_1", "E_01", "A17")}
    report = plan_files(["flac_E_eval/E_01.flac", *(f"flac_T/T_0{n}.flac" for n in range(20))], texts)
    assert report.rows == {"default/train": 16, "default/test": 4, "unknown/test": 1}
    assert (report.labels, report.split_method, report.kept_apart) == (["A00", "A01"], "mixed", ["speaker"])


@pytest.mark.parametrize(
    ("format_name", "patterns", "kept_apart"),
    [
        (
            "wavefake",
            [
                "generated_audio/ljspeech_melgan/LJ001-000{}_gen.wav",
                "generated_audio/ljspeech_hifiGAN/LJ001-000{}_generated.wav",
                "LJSpeech-1.1/wavs/LJ001-000{}.wav",
            ],
            ["utterance"],
        ),
        (
            "librisevoc",
            ["melgan/1{}_2_3_4_gen.wav", "wavenet/1{}_2_3_4_gen.wav", "gt/1{}_2_3_4.wav"],
            ["utterance", "speaker"],
        ),
    ],
)
def test_vocoded_corpora_keep_each_utterance_on_one_side(plan_files, format_name, patterns, kept_apart):
    report = plan_files([pattern.format(n) for pattern in patterns for n in range(10)])
    assert report.rows == {"default/train": 16, "default/test": 4, "reference/train": 8, "reference/test": 2}
    assert (report.format, report.kept_apart, report.license.name) == (format_name, kept_apart, "CC BY-SA 4.0")


def test_dfadd_follows_its_protocols(plan_files):
    names, texts = [], {}
    for speaker, split in enumerate(["train", "valid", "test"]):
        names.append(f"DATASET_VCTK_BONAFIDE/{split}/p{speaker}_001.wav")
        for system in ("GradTTS", "StyleTTS2"):
            names += [f"DATASET_{system}/{split}/p{speaker}_{n}_{system}.flac" for n in ("001", "unlisted")]
            texts[f"DATASET_{system}/{split}.txt"] = (
                f"p{speaker} p{speaker}_001_{system} - - spoof\np0 p0_001 - - bonafide"
            )
    report = plan_files(names, texts)
    assert report.classes == {name: {"train": 1, "dev": 1, "test": 1} for name in ("GradTTS", "StyleTTS2", "real")}
    assert (report.kept_apart, report.left_out) == (["speaker"], {})
    with pytest.raises(FpdiagError, match=r"ambiguous: it has asvspoof5 in .* and dfadd in"):
        plan_files(["flac_T/T_1.flac"])


@pytest.mark.parametrize(
    ("identifier", "terms"),
    [("CC BY 4.0", "attribution"), ("cc-by-nc-sa-4.0", "non-commercial"), ("MIT", "permissive")]
    + [(identifier, "private") for identifier in ("cc-by-nd-4.0", "CC BY-NC-ND 4.0", "other", "research only")],
)
def test_only_a_known_license_allows_redistribution(identifier, terms):
    assert parse_license(identifier).terms == terms


@given(st.lists(st.text("aB/_ .-é語", min_size=1, max_size=4) | st.sampled_from(["real!", "x" * 70, "x" * 71])))
def test_any_labels_get_valid_unique_names_and_ids(labels):
    source = Source("", clips=[LabeledClip(f"{label}.wav", "", label) for label in labels])
    names = assign_generators(source, [])
    assign_ids(source.clips)
    assert all(re.fullmatch(NAME_PATTERN, name) and name != "real" for name in names)
    assert len(names) == len({" ".join(clip.label.lower().split()) for clip in source.clips})
    assert len({clip.id for clip in source.clips}) == len(source.clips)
