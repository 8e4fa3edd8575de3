"""One error names keywords in Python, and flags on the command line."""

import pickle

import pytest

import fairsel_fast as fs
from fairsel_fast.cli.errors import flag_of, keywords_as_flags


def raised_and_pickled(**arguments):
    with pytest.raises(ValueError) as caught:
        fs.coverage_areas([0, 1], [0, 1], **arguments)
    return pickle.loads(pickle.dumps(caught.value))


@pytest.mark.parametrize(("flags", "subject"), [(["min_count"], "--min-count"), ([], "min_count")])
def test_a_setting_is_a_flag_only_where_the_command_has_it(flags, subject):
    error = raised_and_pickled(logits=[0.0, 1.0], min_count=0)
    with pytest.raises(ValueError, match=f"^{subject} must be from 1 "), keywords_as_flags(flags):
        raise error


def test_advice_names_keywords_or_flags():
    error = raised_and_pickled(probs=[0.5, 3.0])
    assert str(error).endswith("logits=, scores= with cut=, or confidence= with predictions=")
    flags = "--logit, --score with --cut, or --confidence with --prediction"
    assert error.expected_with(flag_of).endswith(flags)


def test_text_that_looks_like_a_keyword_stays_as_it_is():
    expected = "'{cut}' or 'a cut= b'"
    assert fs.RowError("labels", 0, 2, expected).expected_with(flag_of) == expected
    with pytest.raises(ValueError, match=r"^seed must"), keywords_as_flags(["seed"]):
        raise ValueError("seed must be the name of a file")
