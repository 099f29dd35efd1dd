"""Fine-tuning of a fast model on the frames of one scene."""

from .report import Adaptation
from .run import adapt_model

__all__ = ["Adaptation", "adapt_model"]
