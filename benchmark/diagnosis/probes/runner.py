"""Running every probe and assembling the report."""

from importlib.metadata import version

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.benchmark.adaptive.search import SEARCH_VERSION
from fpdiag.benchmark.diagnosis.probes.adaptive import Adaptive, summarize_attack
from fpdiag.benchmark.diagnosis.probes.context import NotRun, ProbeContext
from fpdiag.benchmark.diagnosis.probes.existence.accuracy import Classifier, measure_accuracy
from fpdiag.benchmark.diagnosis.probes.existence.reproducibility import measure_reproducibility
from fpdiag.benchmark.diagnosis.probes.existence.residuals import measure_residuals
from fpdiag.benchmark.diagnosis.probes.existence.saliency import measure_saliency
from fpdiag.benchmark.diagnosis.probes.grad_cam import GradCam
from fpdiag.benchmark.diagnosis.probes.imperceptible import Imperceptible, measure_imperceptible
from fpdiag.benchmark.diagnosis.probes.perceptible import measure_perceptible
from fpdiag.benchmark.diagnosis.report.findings import judge_probes
from fpdiag.benchmark.diagnosis.report.schema import Existence, Findings, Report, ReportAssets
from fpdiag.benchmark.evaluation.attacks.replay import iter_successes
from fpdiag.benchmark.rendering.audio import encode_data_url, encode_waveform_url, get_playback_restriction
from fpdiag.benchmark.scoring.adaptive import ScoredAttack
from fpdiag.benchmark.scoring.labels import LabelMatch
from fpdiag.core.dataset import Dataset
from fpdiag.core.progress import log_step
from fpdiag.core.schemas.submission import Submission


def run_probes(
    context: ProbeContext,
    submission: Submission,
    attributor: Attributor,
    match: LabelMatch,
    shortcut: Attributor | None,
    grad_cam: GradCam | None,
    attack: ScoredAttack | None,
) -> tuple[Report, ReportAssets]:
    generators = context.dataset.manifest.labels

    def make_classifier(model: Attributor, label_match: LabelMatch) -> Classifier:
        # The probes pass stored clips and crops of them, which a second trim would shorten.
        return lambda clips: [
            generators[index] for index in label_match.apply(model.predict(clips, apply_conditioning=False)).argmax(1)
        ]

    output_indices = {
        name: [index for index, label in enumerate(attributor.labels) if match.generator_by_label[label] == name]
        for name in generators
    }
    baseline = make_classifier(shortcut, LabelMatch(shortcut.labels, generators)) if shortcut else None
    log_step("Probe 1: accuracy against the baseline")
    accuracy = measure_accuracy(context, make_classifier(attributor, match), baseline)
    log_step("Probe 1: residual energy and Grad-CAM")
    residuals, spectrograms = measure_residuals(context)
    saliency, explained = measure_saliency(context, grad_cam, output_indices)
    if grad_cam is None and attributor.model is None:
        saliency = NotRun(not_run="Grad-CAM needs gradients, which an ONNX model or a function does not provide.")
    elif grad_cam is None and attributor.training is None:
        saliency = NotRun(not_run="The model has no layer over time that is known. Name one with --layer.")
    existence = Existence(
        accuracy=accuracy, residuals=residuals, saliency=saliency, reproducibility=measure_reproducibility(context)
    )
    log_step("Probe 2: changes that pass the gate")
    imperceptible, adaptive = measure_imperceptible(context), summarize_attack(attack)
    audio = _encode_failure_audio(context.dataset, imperceptible)
    search_audio = _encode_search_audio(context.dataset, attack, adaptive)
    log_step("Probe 3: audible changes")
    perceptible = measure_perceptible(context)
    findings = judge_probes(existence, imperceptible, adaptive, perceptible, context.dataset.manifest.group_kind)
    no_baseline = NotRun(not_run="The dataset has no train split. Pass a shortcut model with --baseline.")
    report = Report(
        fpdiag_version=version("fpdiag"),
        model=submission.model,
        budgeted=attributor.training.budgeted if attributor.training else None,
        baseline=shortcut.record if shortcut else no_baseline,
        dataset=submission.dataset,
        generators=generators,
        findings=Findings(**{name: str(finding) for name, finding in findings.items()}),
        existence=existence,
        imperceptible=imperceptible,
        adaptive=adaptive,
        perceptible=perceptible,
    )
    return report, ReportAssets(spectrograms, explained, audio, search_audio)


def _encode_search_audio(
    dataset: Dataset, attack: ScoredAttack | None, probe: Adaptive | NotRun
) -> dict[str, tuple[str, str]]:
    if attack is None or isinstance(probe, NotRun) or get_playback_restriction(dataset.manifest):
        return {}
    if attack.run.settings.search_version != SEARCH_VERSION:  # its parameters cannot be rendered
        return {}
    bits = dataset.manifest.conditioning.bits
    return {
        success.clip.id: (encode_waveform_url(success.clean, bits), encode_waveform_url(success.perturbed, bits))
        for success in iter_successes(dataset, attack.run, [failure.id for failure in probe.failures])
    }


def _encode_failure_audio(dataset: Dataset, probe: Imperceptible | NotRun) -> dict[str, str]:
    if isinstance(probe, NotRun) or get_playback_restriction(dataset.manifest):
        return {}
    ids_by_config = {"default": [failure.source_id for failure in probe.failures]}
    for failure in probe.failures:
        ids_by_config.setdefault(failure.condition, []).append(failure.id)
    return {
        clip.id: encode_data_url(clip)
        for config, ids in ids_by_config.items()
        for clip in dataset.read_clips_by_id(config, "test", ids)
    }
