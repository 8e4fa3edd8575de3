"""What a run's model takes, and the model as a file that needs only PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from fairsel_fast.common.atomic import new_file
from fairsel_fast.training.encoders import has_encoder
from fairsel_fast.training.model import Classifier

INPUTS_FILE = "inputs.txt"  # The description travels inside an exported file, under this name.
EXAMPLE_ROWS, EXAMPLE_TOKENS = 2, 5  # A size of 1 would be exported as a constant.


def describe_inputs(preprocessing: Mapping[str, Any]) -> str:
    features = (
        f"float32 [rows, {preprocessing.get('width')}]: the standardised numbers, the flags of "
        "missing numbers and the one-hot categories, in the order of `preprocessing`"
    )
    if preprocessing.get("hashed") and preprocessing["categories"]:
        features += ", where a category is `#` and the CRC-32 of its lower-case text modulo 65536"
    text = preprocessing.get("text")
    if image := preprocessing.get("image"):
        size, fitted = image["size"], "cropped to the centre" if image["crop"] else "resized whole"
        encoded = (
            f"uint8 [rows, 3, {size}, {size}]: RGB images, {fitted}, with pixels from 0 to 255 "
            "that the model scales itself"
        )
    elif text and text.get("fine_tune"):
        encoded = (
            "a dict of `input_ids` and `attention_mask`, each int64 [rows, tokens], from the "
            f"tokenizer of {text['encoder']}"
        )
    elif text:
        vectors = f"each text's mean last layer of {text['encoder']}"
        return f"The model takes {features}, and then {vectors}."
    elif "width" in preprocessing:
        return f"The model takes {features}."
    else:
        return "The model takes a batch of the inputs that its own featurizer was trained on."
    if preprocessing.get("width"):
        return f"The model takes a pair. The first is {encoded}. The second is {features}."
    return f"The model takes {encoded}."


def export_model(model: Classifier, preprocessing: Mapping[str, Any], path: Path) -> None:
    """The exported model takes any number of rows, and of tokens."""
    example, shapes = _example(preprocessing)
    program = torch.export.export(model, (example,), dynamic_shapes=(shapes,))
    with new_file(path) as partial, partial.open("wb") as file:
        torch.export.save(program, file, extra_files={INPUTS_FILE: describe_inputs(preprocessing)})


def _example(preprocessing: Mapping[str, Any]) -> tuple[Any, Any]:
    """A batch of inputs, and which of its sizes may vary."""
    any_rows = {0: Dim.AUTO}
    features = torch.zeros(EXAMPLE_ROWS, preprocessing.get("width", 0))
    if not has_encoder(preprocessing):
        return features, any_rows
    inputs: Any
    shapes: Any
    if image := preprocessing.get("image"):
        inputs = torch.zeros(EXAMPLE_ROWS, 3, image["size"], image["size"], dtype=torch.uint8)
        shapes = any_rows
    else:
        mask = torch.ones(EXAMPLE_ROWS, EXAMPLE_TOKENS, dtype=torch.int64)
        mask[0, -1] = 0  # Without padding, a transformer may leave its mask out of the trace.
        inputs = {"input_ids": torch.ones_like(mask), "attention_mask": mask}
        shapes = {name: any_rows | {1: Dim.AUTO} for name in inputs}
    return ((inputs, features), (shapes, any_rows)) if features.numel() else (inputs, shapes)
