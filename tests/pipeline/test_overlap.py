import pytest

from rerankd.pipeline.overlap import overlap


@pytest.mark.parametrize(
    "word", ["Refunds", "policy", "contraseña", "Rückgabe", "łódź", "επιστροφή", "возврат", "退款"]
)
def test_a_text_that_holds_the_word_scores_and_another_does_not(word):
    without, holding = overlap(f"the {word}?", ["The otters sleep.", f"Ask about ({word}) today."])
    assert without == 0 < holding
