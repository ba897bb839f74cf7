"""Stand-ins for measuring, named as such: a study of any size whose "generators" are filters, and random models."""

import json
import string
from pathlib import Path

import numpy as np
import soundfile

from fpdiag.core.audio.files import list_audio_files, read_audio
from fpdiag.core.audio.waveform import resample
from fpdiag.core.runtime.threads import map_in_threads

NATIVE_RATE = 24_000
NAMES = [f"stand-in-{number}" for number in range(10)]
UTTERANCES = (250, 2500)  # a tenth of `vctk10`, and all of it
_RECORDINGS = 200


def make_study(directory: Path, corpus: Path, utterances: int, test_percent: int = 18) -> list[str]:
    """Return the arguments of `fpdiag build`. Each recording and text differs, so the cache saves no work."""
    recordings = [resample(*read_audio(path), NATIVE_RATE) for path in list_audio_files(corpus)[:_RECORDINGS]]
    for name in ["corpus", *NAMES]:
        (directory / name).mkdir(parents=True)

    def write_utterance(number: int) -> str:
        cycle, index = divmod(number, len(recordings))
        # A build rejects equal clips, so each reuse of a recording is filtered differently.
        samples = np.convolve(recordings[index], [0.5, 0.1 * cycle / (cycle + 10)])
        soundfile.write(directory / "corpus" / f"u{number}.wav", samples, NATIVE_RATE)
        for delay, name in enumerate(NAMES, start=2):
            echo = np.r_[np.zeros(delay), samples[:-delay]]
            soundfile.write(directory / name / f"u{number}.wav", samples + echo / 2, NATIVE_RATE)
        return f"u{number}.wav,s{number % 10},Sentence {number} of a corpus that is only for measuring."

    rows = ["file,speaker,text", *map_in_threads(write_utterance, range(utterances))]
    (directory / "corpus" / "metadata.csv").write_text("\n".join(rows))
    settings = 'use = "folder"\nsettings = { origin = "an echo filter", stand_in = true }'
    generators = "".join(f'[[generators]]\nname = "{name}"\n{settings}\n' for name in NAMES)
    train_count, test_count = (utterances * percent // 100 for percent in (90 - test_percent, test_percent))
    counts = f"train = {train_count}\ntest = {test_count}\ntest_ood = {utterances // 10}"
    recipe = f'name = "stand-ins"\n[corpus]\nkind = "table"\n[splits]\nexact = true\n{counts}\n{generators}'
    (directory / "recipe.toml").write_text(recipe)
    (directory / "machine.toml").write_text("".join(f'[generators.{name}]\nfolder = "{name}"\n' for name in NAMES))
    paths = {"--corpus": directory / "corpus", "--machine": directory / "machine.toml", "--out": directory}
    return [str(directory / "recipe.toml"), *(str(argument) for option in paths.items() for argument in option)]


def save_random_model(directory: Path, auto_class: str, model_type: str, **settings: object) -> Path:
    """Save a model with random weights. transformers' default configs are those of the published base models."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    getattr(transformers, auto_class).from_config(config).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    if auto_class == "AutoModelForCTC":
        tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
        (directory / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        transformers.Wav2Vec2CTCTokenizer(str(directory / "vocab.json")).save_pretrained(directory)
    return directory
