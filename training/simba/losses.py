"""The cross-entropies of the three heads, which training sums.

A label is 0 for real, 1 for fake and -1 where it is not known.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from .model import Outputs, is_binary

LOSSES = ("video", "audio", "fused")
# What `clip_losses` reads of a batch.
LOSS_INPUTS = ("label", "video_fake", "audio_fake", "class", "mel_mask")
# The class of a video whose manipulation is not among the model's classes.
UNKNOWN_CLASS = -1
_REAL_CLASS = 0


def clip_losses(outputs: Outputs, batch: Mapping[str, Tensor]) -> Tensor:
    """Compute each head's loss on each clip.

    Args:
        outputs: What the model says about `batch`.
        batch: The clips' labels and `mel_mask`. The multiclass variant also reads `class`, which holds the class of
            each clip's video, or `UNKNOWN_CLASS`.

    Returns:
        Float32 [B, 3], in the order of `LOSSES`. A loss is zero where its label is unknown, and the audio head's also
        where there is no sound.
    """
    has_sound = batch["mel_mask"].any(dim=1)
    video = _binary_losses(outputs.video, batch["video_fake"])
    audio = _binary_losses(outputs.audio, batch["audio_fake"]) * has_sound
    if is_binary(outputs.fused):
        fused = _binary_losses(outputs.fused.squeeze(1), batch["label"])
    else:
        fused = _multiclass_losses(outputs.fused, batch["label"], batch["class"])
    return torch.stack([video, audio, fused], dim=1)


def _binary_losses(logits: Tensor, labels: Tensor) -> Tensor:
    is_known = labels >= 0
    targets = labels.clamp(min=0).float()
    return functional.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none") * is_known


def _multiclass_losses(logits: Tensor, labels: Tensor, video_classes: Tensor) -> Tensor:
    log_probabilities = logits.float().log_softmax(dim=1)
    # A clip that misses the faked span is real, whatever the class of its video.
    targets = torch.where(labels == 0, _REAL_CLASS, video_classes)
    of_target = log_probabilities.gather(1, targets.clamp(min=0)[:, None]).squeeze(1)
    # For a fake of no known class, every fake class is a right answer.
    of_any_fake = log_probabilities[:, _REAL_CLASS + 1 :].logsumexp(dim=1)
    of_right_answer = torch.where(targets == UNKNOWN_CLASS, of_any_fake, of_target)
    is_known = labels >= 0
    return -of_right_answer * is_known
