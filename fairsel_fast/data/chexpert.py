"""CheXpert (Irvin et al., 2019): predict pleural effusion, with support devices as the group.

The recipe follows Jones et al. (2021), who make a device a misleading cue for an effusion.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fairsel_fast.data.extras import find_download
from fairsel_fast.data.images import SIZE, ImageSource, describe_images
from fairsel_fast.data.sampling import LEFT_OUT, TRAIN, divide, shuffled
from fairsel_fast.data.splits import Split, Splits
from fairsel_fast.tables.table import Table

DENSENET = "timm/densenet121.tv_in1k"
SOURCE = "https://stanfordmlgroup.github.io/competitions/chexpert/"
FIRST_BATCH = "CheXpert-v1.0 batch 1 (validate & csv)"
LAYOUTS = (
    "train.csv",
    "CheXpert-v1.0-small/train.csv",
    "CheXpert-v1.0/train.csv",
    f"{FIRST_BATCH}/train.csv",
    f"chexpertchestxrays-u20210408/{FIRST_BATCH}/train.csv",
)
FINDINGS = ("Pleural Effusion", "Support Devices")
# The top folder is left out, since Kaggle's copy unpacks without it.
PATH = re.compile(r"(?:.*/)?(?P<image>train/(?P<study>(?P<patient>patient\d+)/study\d+)/[^/]+)")
TESTED_PATIENTS = 0.1
AGREEING_ROWS = 9  # in training, for each row whose device and effusion disagree


def load(
    path: Path | None = None,
    validation: bool = True,
    *,
    encoder: str = DENSENET,
    image_size: int = SIZE,
    augment: bool = False,
) -> Splits:
    file = find_download("chexpert", path, LAYOUTS, SOURCE)
    table = Table(file, ["Path", *FINDINGS])
    # Uncertain (-1) counts as present, and blank as absent.
    effusion, device = (table.codes(name, (-1, 0, 1), missing=0) != 0 for name in FINDINGS)
    paths = []
    for row, text in enumerate(table.texts("Path")):
        if (match := PATH.fullmatch(text)) is None:
            raise table.cell_error("Path", row, "one like train/patient00001/study1/view1.jpg")
        paths.append(match)

    patients, patient_of = np.unique([match["patient"] for match in paths], return_inverse=True)
    places = (shuffled(len(patients)) + 0.5) / len(patients)
    parts = divide(places, validation, TESTED_PATIENTS)[patient_of]
    surplus = _surplus(effusion, device, parts == TRAIN)
    note = (
        f"Training leaves out {surplus.sum():,} of its {(parts == TRAIN).sum():,} images, "
        "so that a device goes with an effusion in nine of ten."
    )

    images = describe_images(encoder, image_size, augment)
    _, studies = np.unique([match["study"] for match in paths], return_inverse=True)
    rows = Split.from_source(
        ImageSource(*_image_files(file, paths), images, table),
        effusion,
        device,
        cases=torch.from_numpy(studies),
        clusters=torch.from_numpy(patient_of),
        id_columns={"patient": patients[patient_of]},
    )
    return Splits.of(
        rows,
        np.where(surplus, LEFT_OUT, parts),
        validation,
        group_names=["No device", "Support device"],
        preprocessing={"image": images},
        notes=[note],
        reweight=True,
    )


def _image_files(file: Path, paths: list[re.Match[str]]) -> tuple[Path, list[str]]:
    """A folder, and each image's path in it. Stanford's copy comes in batches of patients."""
    images = [match["image"] for match in paths]
    if file.with_name("train").is_dir() or "batch" not in file.absolute().parent.name:
        return file.parent, images
    root = file.absolute().parents[1]
    found = (*root.glob("*batch*/patient*"), *root.glob("*batch*/train/patient*"))
    batch_of = {patient.name: patient.parent.relative_to(root).as_posix() for patient in found}
    batches = (batch_of.get(match["patient"], "train") for match in paths)
    return root, [x + image.removeprefix("train") for x, image in zip(batches, images, strict=True)]


def _surplus(effusion: NDArray[Any], device: NDArray[Any], train: NDArray[Any]) -> NDArray[Any]:
    """The fewest training rows that must go to reach the ratio within each label."""
    order = shuffled(len(train))
    surplus = np.zeros_like(train)
    for label in (False, True):
        rows = order[(train & (effusion == label))[order]]
        agreeing, disagreeing = rows[device[rows] == label], rows[device[rows] != label]
        kept = min(len(disagreeing), -(-len(agreeing) // AGREEING_ROWS))
        if kept == 0:
            raise ValueError(
                f"the training rows {'with' if label else 'without'} an effusion must include "
                "some with a support device and some without"
            )
        surplus[disagreeing[kept:]] = surplus[agreeing[AGREEING_ROWS * kept :]] = True
    return surplus
