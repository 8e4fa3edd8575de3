"""What `help()` and a notebook's completion show of an audit."""

import inspect

import pytest

import fairsel_fast as fs
from fairsel_fast.inputs.scores import ScoreArguments
from fairsel_fast.report.audit import summarize


def keywords(function):
    return inspect.signature(function).parameters


@pytest.mark.parametrize("function", [fs.Audit, fs.Audits, summarize, fs.Audits.summary])
def test_a_signature_names_each_keyword_with_a_short_type(function):
    for parameter in keywords(function).values():
        assert parameter.kind is not parameter.VAR_KEYWORD and len(str(parameter)) < 70


def test_several_audits_take_the_keywords_of_one():
    assert keywords(fs.Audit).keys() > ScoreArguments.__optional_keys__
    assert keywords(fs.Audits).keys() == keywords(fs.Audit).keys()
    missing = keywords(fs.Audit.summary).keys() - keywords(fs.Audits.summary).keys()
    assert missing == {"against", "against_name", "audits"}
