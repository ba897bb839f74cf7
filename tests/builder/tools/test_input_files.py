"""`fpdiag perturb` and `fpdiag quality`."""

import json

import numpy as np
import pytest
import soundfile

from fpdiag.builder.tools.input_files import index_clips, read_transcripts
from fpdiag.builder.tools.measure_quality import measure_quality
from fpdiag.builder.tools.perturb_files import perturb_files
from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.audio.files import load_waveform
from fpdiag.core.audio.waveform import SAMPLE_RATE, compute_rms_db, resample
from fpdiag.core.errors import FpdiagError
from support.audio_formats import encode_with_ffmpeg
from support.recognizers import make_syllables, save_constant_ctc_model

CLIP = make_syllables()


def write_audio(path, samples=CLIP, rate=SAMPLE_RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def test_perturb_then_quality_on_mixed_formats(fpdiag, tmp_path):
    input_directory, output_directory = tmp_path / "my clips", tmp_path / "out"
    write_audio(
        input_directory / "é.v2.WAV",
        np.stack([resample(CLIP, SAMPLE_RATE, 44_100)] * 2, axis=1),
        44_100,
        subtype="PCM_24",
    )
    write_audio(input_directory / "sub" / "call.mp3", resample(CLIP, SAMPLE_RATE, 8000), 8000)
    write_audio(input_directory / "one sample.wav", CLIP[:1])
    (input_directory / "._call.wav").write_bytes(b"junk")
    (tmp_path / "texts.csv").write_text("File;Text\nsub\\CALL.mp3;A b.\n")

    perturb_report = json.loads(
        fpdiag("perturb", input_directory, "-c", "HF-30", "--out", output_directory, "--json").stdout
    )
    assert perturb_report["conditions"] == ["hf-30"]
    assert soundfile.info(output_directory / "hf-30" / "é.v2.flac").samplerate == SAMPLE_RATE

    options = ["--transcripts", tmp_path / "texts.csv", "--recogniser", save_constant_ctc_model(tmp_path / "asr")]
    report = json.loads(
        fpdiag("quality", input_directory, output_directory / "hf-30", *options, "--workers", 1, "--json").stdout
    )
    scores = {file["name"]: file["perturbed"] for file in report["files"]}
    assert [scores[name]["snr"] for name in ("é.v2", "sub/call")] == pytest.approx([30, 30], abs=0.01)
    assert (scores["sub/call"]["wer"], scores["é.v2"]["wer"], scores["one sample"]["stoi"]) == (0.5, None, None)
    assert (report["summary"]["rows"], report["summary"]["passing"]) == (3, 2)


def test_perturb_reports_invalid_files_and_processes_the_rest(fpdiag, tmp_path):
    input_directory = tmp_path / "in"
    write_audio(input_directory / "good.wav")
    write_audio(input_directory / "empty.wav", CLIP[:0])
    write_audio(input_directory / "nan.wav", CLIP * np.nan, subtype="FLOAT")
    write_audio(input_directory / "integers.wav", CLIP * 32768, subtype="FLOAT")
    write_audio(input_directory / "long.flac", np.zeros(301 * 8000), 8000)
    (input_directory / "moved.wav").symlink_to("nowhere")
    result = fpdiag("perturb", input_directory, "-c", "bd-10", "--out", tmp_path / "out", "--workers", 1, status=2)
    assert "1 of 6 files" in result.stdout
    assert all(cause in result.stderr for cause in ("is empty", "NaN", "full scale", "no file", "the limit is 300 s"))
    assert [path.name for path in (tmp_path / "out" / "bd-10").iterdir()] == ["good.flac"]


def test_perturb_decodes_phone_recordings_and_reports_a_truncated_file(fpdiag, tmp_path):
    input_directory, output_directory = tmp_path / "in", tmp_path / "out"
    write_audio(input_directory / "inverted.wav", np.stack([CLIP, -CLIP], axis=1), subtype="FLOAT")
    (input_directory / "cut.wav").write_bytes(write_audio(tmp_path / "complete.wav").read_bytes()[:9000])
    encode_with_ffmpeg(input_directory / "memo.m4a", CLIP, SAMPLE_RATE, "ipod", "aac")
    encode_with_ffmpeg(input_directory / "blob", CLIP, SAMPLE_RATE, "webm", "libopus")
    result = fpdiag("perturb", input_directory, "-c", "bd-10", "--out", output_directory, "--workers", 1, status=2)
    assert "3 of 4 files" in result.stdout
    assert "truncated" in result.stderr
    for name in ("inverted", "memo", "blob"):
        samples = load_waveform(output_directory / "clean" / f"{name}.flac")
        assert np.corrcoef(samples[: len(CLIP)], CLIP)[0, 1] > 0.9


def test_an_unreadable_file_does_not_abort_the_batch(tmp_path):
    sources = [tmp_path / "loop.wav", write_audio(tmp_path / "readable.wav")]
    sources[0].symlink_to("loop.wav")  # unlike mode 000, an OSError for root too
    unreadable, readable = perturb_files(sources, tmp_path / "out", ["bd-10"], workers=1).files
    assert "cannot be read" in unreadable.error
    assert readable.outputs["bd-10"].exists()


def test_second_run_adds_outputs_and_overwrites_nothing(tmp_path):
    source, output_directory = write_audio(tmp_path / "a.wav"), tmp_path / "out"
    perturb_files([tmp_path], output_directory, ["bd-10"])
    original_mtime = (output_directory / "bd-10" / "a.flac").stat().st_mtime_ns
    (file,) = perturb_files(
        [tmp_path], output_directory, ["bd-10", "hf-30"]
    ).files  # the output directory is excluded from the inputs
    assert file.outputs["hf-30"].exists()
    with pytest.raises(FpdiagError, match="another seed"):
        perturb_files([source], output_directory, ["bd-10"], seed=1)
    assert (
        "contains different audio"
        in perturb_files([write_audio(source, CLIP / 2)], output_directory, ["bd-10"]).files[0].error
    )
    assert (output_directory / "bd-10" / "a.flac").stat().st_mtime_ns == original_mtime


def test_noise_seed_depends_on_samples_not_file_name(tmp_path):
    sources = [write_audio(tmp_path / "a.wav"), write_audio(tmp_path / "b.wav")]
    result = perturb_files(sources, tmp_path / "out", ["bd-10"], conditioning=Conditioning(), workers=2)
    first, second = (load_waveform(file.outputs["bd-10"]) for file in result.files)
    assert np.array_equal(first, second)
    assert compute_rms_db(first) == pytest.approx(-26, abs=0.1)


def test_perturb_rejects_a_directory_with_user_files(tmp_path):
    source = write_audio(tmp_path / "in" / "a.wav")
    with pytest.raises(FpdiagError, match="in the output directory"):
        perturb_files([source], source.parent)
    with pytest.raises(FpdiagError, match="new or empty"):
        perturb_files([source], write_audio(tmp_path / "other" / "b.wav").parent)


def test_duplicate_clip_names_are_rejected(tmp_path):
    with pytest.raises(FpdiagError, match="same clip name"):
        index_clips([write_audio(tmp_path / "a.wav"), write_audio(tmp_path / "A.flac")])


def test_quality_rejects_misaligned_pairs(fpdiag, tmp_path):
    for name, perturbed in {"late": np.roll(CLIP, 800), "cut": CLIP[:-800], "same": CLIP[:-1]}.items():
        write_audio(tmp_path / "clean" / f"{name}.wav")
        write_audio(tmp_path / "changed" / f"{name}.flac", perturbed)
    result = fpdiag("quality", tmp_path / "clean", tmp_path / "changed", "--device", "cpu", "--workers", 1, status=2)
    assert "+50 ms offset" in result.stderr
    assert "lasts 0.950 s" in result.stderr
    assert "1 of 1 pass the gate" in result.stdout


def test_quality_rejects_inconsistent_arguments(tmp_path):
    clean = write_audio(tmp_path / "clean" / "a.wav").parent
    write_audio(clean / "b.wav")
    with pytest.raises(FpdiagError, match="no clean file"):
        measure_quality(clean, write_audio(tmp_path / "changed" / "c.wav").parent)
    with pytest.raises(FpdiagError, match="for one clip"):
        measure_quality(clean, text="Hello.")


def test_transcripts_match_files_by_path_suffix(tmp_path):
    table = tmp_path / "texts.tsv"
    table.write_text("file\ttext\n/data/p1/1.wav\tOne.\nP2/1\tTwo.\n2.flac\tThree.\nelse.wav\tFour.\n")
    assert read_transcripts(table, ["p1/1", "p2/1", "p2/2", "1"]) == {"p1/1": "One.", "p2/1": "Two.", "p2/2": "Three."}


@pytest.mark.parametrize(
    ("rows", "cause"), [("1,a", "matches p1/1, p2/1"), ("p1/1,a\np1/1,b", "second"), ("9,a", "none of the clips")]
)
def test_ambiguous_transcripts_are_rejected(tmp_path, rows, cause):
    (tmp_path / "texts.csv").write_text(f"file,text\n{rows}\n")
    with pytest.raises(FpdiagError, match=cause):
        read_transcripts(tmp_path / "texts.csv", ["p1/1", "p2/1"])
