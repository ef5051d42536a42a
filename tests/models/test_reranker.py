import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rerankd.common.errors import ModelError
from rerankd.models.loading import load_reranker
from tests.models.models import own_cache, reference_logits, save_model, score  # noqa: F401


@pytest.mark.parametrize("engine", ["torch", "onnx"])
@pytest.mark.parametrize(("labels", "positive"), [(["LABEL_0", "LABEL_1"], 1), (["Relevant", "not relevant"], 0)])
def test_with_two_labels_the_sigmoid_is_the_positive_labels_softmax(tmp_path, engine, labels, positive):
    folder = save_model(tmp_path, labels=labels)
    odds = np.exp(reference_logits(folder))
    logits = score(load_reranker(folder, engine, "cpu", "fp32"))
    assert_allclose(1 / (1 + np.exp(-logits)), odds[:, positive] / odds.sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("labels", [["cat", "dog"], ["yes", "true"], ["contradiction", "entailment", "neutral"]])
def test_a_model_with_no_label_for_relevance_is_refused(tmp_path, labels):
    with pytest.raises(ModelError, match=f"no label that means relevance: .* this has {', '.join(labels)}$"):
        load_reranker(save_model(tmp_path, labels=labels))


def test_identity_follows_the_weights_and_precision_and_not_the_place(tmp_path):
    first = save_model(tmp_path / "a" / "model")
    copy = str(shutil.copytree(first, tmp_path / "b" / "model"))
    other = save_model(tmp_path / "c" / "model", alter=lambda module: module.classifier.bias.add_(1))
    identities = [load_reranker(folder, "torch", "cpu").identity for folder in (first, copy, other)]
    assert identities[0] == identities[1] != identities[2]
    assert identities[0].startswith("model@") and identities[0].endswith(" fp32")
