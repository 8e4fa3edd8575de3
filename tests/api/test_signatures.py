"""What `help()` and a notebook's completion show for every public name."""

import inspect
import pydoc
from importlib import import_module

import pytest
import torch

import fairsel_fast as fs
from fairsel_fast.common.signatures import keywords_of
from fairsel_fast.inputs.scores import ScoreArguments

# These pass keywords on to another library or to their class, or depend on the data set.
OPEN_ENDED = {
    "CoverageMetric",
    "Split.from_source",
    "Splits.of",
    "SufficiencyRegularizer.param_group",
    "TalliedCoverageMetric",
    "make_settings",
    # Listing the keywords that these pass on would import torch, which a tally does without.
    *("Tally.audit", "Tally.budget_threshold", "Tally.certify_threshold"),
}
TAKE_LOGITS = [
    *("coverage_areas", "coverage_curves", "score_gaps"),
    *("certify_threshold", "budget_threshold"),
    *(f"ThresholdRule.{name}" for name in ("accept", "decide", "count", "check", "harms")),
    *(f"GroupCalibrator.{name}" for name in ("fit", "transform", "predict")),
]


def public_callables(module):
    for name in module.__all__:
        if not callable(value := getattr(module, name)):
            continue
        if not (inspect.isclass(value) and issubclass(value, Warning)):
            yield name, value
        for key, method in inspect.getmembers(value, inspect.isroutine):
            is_ours = (getattr(method, "__module__", None) or "").startswith("fairsel_fast")
            if is_ours and not key.startswith("_"):
                yield f"{name}.{key}", method


@pytest.mark.parametrize(
    "module", ["", ".training", ".integrations.sklearn", ".integrations.torchmetrics"]
)
def test_every_public_signature_is_short_and_names_its_keywords(module):
    if "integrations" in module:
        pytest.importorskip(module.rpartition(".")[2])
    faults = []
    for name, function in public_callables(import_module(f"fairsel_fast{module}")):
        text = str(signature := inspect.signature(function))
        longest = max((len(str(each)) for each in signature.parameters.values()), default=0)
        is_long = "numpy._typing" in text or longest > 120 or len(text) > 1500
        if is_long or ("**" in text and name not in OPEN_ENDED):
            faults.append(f"{name}{text}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", TAKE_LOGITS)
def test_help_shows_logits_with_a_short_type(name):
    function = dict(public_callables(fs))[name]
    assert "logits: 'Column | None' = None" in pydoc.render_doc(function)
    assert len(str(inspect.signature(function))) < 900


def test_a_function_with_listed_keywords_still_compiles():
    @keywords_of(ScoreArguments)
    def doubled(**scores):
        return 2 * scores["logits"]

    compiled = torch.compile(doubled, fullgraph=True, backend="eager")
    assert compiled(logits=torch.ones(1)).item() == 2
