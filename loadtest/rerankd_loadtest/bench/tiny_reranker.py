"""A reranker with random weights that costs almost nothing to run, and takes the same path through a server."""

from pathlib import Path

from rerankd.models.defaults import STRONG_MODEL
from rerankd.models.files import find, quiet_transformers


def save_tiny_reranker(folder: Path, seed: int) -> Path:
    """It has the default models' tokenizer."""
    import torch

    transformers = quiet_transformers()
    torch.manual_seed(seed)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    # With the usual small weights, every pair would get nearly the same logit.
    config = transformers.BertConfig(num_labels=1, initializer_range=0.2, **shape)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(find(STRONG_MODEL).folder).save_pretrained(folder)
    return folder
