import asyncio

import pytest

from rerankd.pipeline.outcome import Candidate, Retrieved, Span
from rerankd.pipeline.preorder import preordered
from rerankd.ranking.fusion import ArmName
from rerankd.ranking.target import Options, resolve

TARGET = resolve(Options(read_fields=("brand",)), Options(), ())


@pytest.mark.parametrize(
    "word", ["Refunds", "policy", "contraseña", "Rückgabe", "łódź", "επιστροφή", "возврат", "退款"]
)
def test_a_text_that_holds_the_word_scores_and_another_does_not(word):
    candidates = [Candidate("a", "", "The otters sleep."), Candidate("b", "", f"Ask about ({word}) today.")]
    found = asyncio.run(preordered(Retrieved(candidates, Span(0, 0)), f"the {word}?", TARGET, time_s=1))
    without, holding = (one.arm_scores[ArmName.LEXICAL] for one in found.candidates)
    assert without == 0 < holding


def test_a_word_in_a_read_field_counts():
    candidates = [Candidate(brand, "Shoe", "Light.", metadata={"brand": brand}) for brand in ("Adidas", "Nike")]
    found = asyncio.run(preordered(Retrieved(candidates, Span(0, 0)), "nike shoe", TARGET, time_s=1))
    assert found.arms[ArmName.LEXICAL].doc_ids == ["Nike", "Adidas"]
