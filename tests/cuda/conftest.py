import pytest


@pytest.fixture
def card(cuda, emulated_card):
    """The emulated card, for the tests that count its calls or shrink its memory."""
    if emulated_card is None:
        pytest.skip("only the emulated card keeps accounts")
    total = emulated_card.total_memory
    emulated_card.calls.clear()
    emulated_card.peak = emulated_card.allocated
    yield emulated_card
    emulated_card.total_memory = total
