"""Training with transformers' `Trainer`, resuming from the last completed epoch."""

import json
import math
import shutil
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from fpdiag.attribution.architectures import BackboneOptions, GradientOptions
from fpdiag.attribution.models import AttributorModel
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import write_atomic
from fpdiag.core.progress import show_progress
from fpdiag.core.runtime.distributed import call_on_rank_zero, get_rank, get_world_size, wait_for_all_ranks

WEIGHT_DECAY = 1e-4
WARMUP_RATIO = 0.05
_COMPLETION_MARKER = "finished.json"  # written last in each checkpoint


class _LossModule(nn.Module):
    """Wraps only the trainable modules, so that checkpoints exclude a frozen backbone."""

    def __init__(self, model: AttributorModel, fine_tune: bool) -> None:
        super().__init__()
        self.fine_tune = fine_tune
        self.learner = model if fine_tune else model.head

    def forward(self, inputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.learner(inputs).logits if self.fine_tune else self.learner(inputs)[0]
        return {"loss": nn.functional.cross_entropy(logits, labels)}


class _TimeLimitCallback(TrainerCallback):
    """Shows progress, stops training after `minutes`, and marks each complete checkpoint."""

    def __init__(self, minutes: float | None, elapsed_seconds: float) -> None:
        self.max_seconds = 60 * (minutes or math.inf)
        self.start_time = time.monotonic() - elapsed_seconds

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        steps = range(state.global_step, state.max_steps)
        self.steps = iter(show_progress(steps, "Training", unit="step") if get_rank() == 0 else steps)

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        next(self.steps, None)
        # One clock decides, because every rank must stop at the same step.
        if self.max_seconds < math.inf and call_on_rank_zero(self._is_past_limit):
            control.should_training_stop = True

    def _is_past_limit(self) -> bool:
        return time.monotonic() - self.start_time >= self.max_seconds

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        wait_for_all_ranks()  # each saves its random state
        if get_rank() > 0:
            return
        latest = Path(args.output_dir, f"checkpoint-{state.global_step}")
        write_atomic(latest / _COMPLETION_MARKER, json.dumps({"seconds": time.monotonic() - self.start_time}))
        # Delete older checkpoints here: `save_total_limit` would delete them before the marker exists.
        for checkpoint in latest.parent.glob("checkpoint-*"):
            if checkpoint not in (latest, Path(state.best_model_checkpoint or latest)):
                shutil.rmtree(checkpoint)

    def on_train_end(self, args: Any, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        next(self.steps, None)


def run_trainer(
    model: AttributorModel,
    train_dataset: Dataset,
    eval_dataset: Dataset,
    options: GradientOptions,
    seed: int,
    output_directory: Path,
    device: str,
) -> float:
    """Train `model`, restore the weights with the lowest validation loss, and return the number of epochs run.

    Under `torchrun` every rank calls this, and takes an equal part of each batch. Otherwise at most one GPU may be
    visible: with more, `Trainer` uses `DataParallel`, whose replicas ignore `bf16`.
    """
    use_cpu = device == "cpu"
    if get_world_size() > 1 and not use_cpu:  # normalize over the whole batch; PyTorch has this for GPUs only
        nn.SyncBatchNorm.convert_sync_batchnorm(model.head)
    parameter_groups: list[dict[str, Any]] = [{"params": list(model.head.parameters())}]
    if isinstance(options, BackboneOptions) and options.fine_tune:
        parameter_groups.append({"params": list(model.backbone.parameters()), "lr": options.backbone_learning_rate})
    fine_tune = len(parameter_groups) > 1
    if options.bf16 and not use_cpu and not torch.cuda.is_bf16_supported():
        raise FpdiagError("The GPU does not support bfloat16. Train without bf16.")
    arguments = TrainingArguments(
        output_dir=str(output_directory),
        use_cpu=use_cpu,
        bf16=options.bf16,
        seed=seed,
        data_seed=seed,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size // get_world_size(),
        per_device_eval_batch_size=options.batch_size // get_world_size(),
        ddp_find_unused_parameters=fine_tune,  # a backbone may have parameters that only pretraining uses
        lr_scheduler_type="cosine",
        warmup_steps=WARMUP_RATIO,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_strategy="no",
        load_best_model_at_end=True,
        prediction_loss_only=True,
        label_names=["labels"],
        remove_unused_columns=False,
        dataloader_pin_memory=not use_cpu,
        disable_tqdm=True,
        report_to="none",
    )
    markers = output_directory.glob(f"checkpoint-*/{_COMPLETION_MARKER}")
    marker = max(markers, key=lambda path: int(path.parent.name.split("-")[1]), default=None)
    optimizer = torch.optim.Adam(parameter_groups, options.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    trainer = Trainer(
        _LossModule(model, fine_tune),
        arguments,
        train_dataset=train_dataset,
        eval_dataset=eval_dataset,
        optimizers=(optimizer, None),
        callbacks=[_TimeLimitCallback(options.minutes, json.loads(marker.read_bytes())["seconds"] if marker else 0)],
    )
    trainer.remove_callback(PrinterCallback)
    if get_rank() > 0:  # other dropout masks and crops than rank 0's
        torch.manual_seed(seed + get_rank())
    trainer.train(resume_from_checkpoint=str(marker.parent) if marker else None)
    if not all(parameter.isfinite().all() for group in parameter_groups for parameter in group["params"]):
        raise FpdiagError("Training diverged: the weights are no longer finite. Lower the learning rate.")
    model.eval()
    return trainer.state.epoch
