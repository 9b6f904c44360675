"""The listings in the docs are what the compiler prints."""

import worked_example


def test_the_worked_example_is_current():
    remedy = "run `python worked_example.py` in test/python, and check that its words still fit its listings"
    assert worked_example.PATH.read_text() == worked_example.text(), remedy
