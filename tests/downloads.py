"""Generated data in the layouts of the real downloads, and small encoders to read it with."""

import csv
import json
from pathlib import Path

import numpy as np

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
IDENTITIES = ["male", "female", "christian", "muslim", "black", "white"]
ATTRIBUTES = """5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips
Big_Nose Black_Hair Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee
Gray_Hair Heavy_Makeup High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard
Oval_Face Pale_Skin Pointy_Nose Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair
Wavy_Hair Wearing_Earrings Wearing_Hat Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young"""
FINDINGS = """No Finding, Enlarged Cardiomediastinum, Cardiomegaly, Lung Opacity, Lung Lesion,
Edema, Consolidation, Pneumonia, Atelectasis, Pneumothorax, Pleural Effusion, Pleural Other,
Fracture, Support Devices"""


def write_csv(path, rows):
    """`rows` are dicts with the same keys."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def people(rows=300, classes=("no", "yes")):
    """A user's table, in which income and job together decide the outcome."""
    random = np.random.default_rng(0)
    income, job = random.normal(size=rows), random.integers(3, size=rows)
    score = income + (job == 0)
    outcome = np.searchsorted(np.quantile(score, np.linspace(0, 1, len(classes) + 1)[1:-1]), score)
    return [
        {
            "id": f"person-{row}",
            "income": round(5000 + 900 * income[row], 2),
            "age": int(random.integers(18, 80)),
            "job": ["clerk", "nurse", "bus driver"][job[row]],
            "region": random.choice(["north", "south"]),
            "outcome": classes[outcome[row]],
        }
        for row in range(rows)
    ]


def visits(patients=300):
    """Eight for each patient, whose label is a coin toss and whose height gives them away."""
    random = np.random.default_rng(0)
    sick, sexes = random.integers(2, size=patients), random.choice(["f", "m"], patients)
    heights = random.normal(170, 10, patients)
    return [
        {"patient": at, "sex": sexes[at], "sick": sick[at], "height": heights[at]}
        | {"pulse": random.normal(70, 5)}
        for at in np.repeat(range(patients), 8)
    ]


def comments(rows=120):
    """Every third is toxic, every fifth was never rated for identity, and one has no text."""
    quirks = ["{}", '{}, "so to speak"', "{}\nand a second line", "#{} é😀", "NA"]
    words = ["what a kind and thoughtful reply", "you are a stupid idiot"]
    return [
        {
            "id": row,
            "comment_text": quirks[row % 7 % 5].format(f"{words[row % 3 == 0]} {row}") * (row != 8),
            "split": ["train", "train", "val", "test"][row // 30 % 4],
            "toxicity": [0.5, 0.0, 0.4999][row % 3],
            **dict.fromkeys(IDENTITIES, "" if row % 5 == 0 else 0.0),
            "christian": "" if row % 5 == 0 else [0.5, 0.4][row % 2],
        }
        for row in range(rows)
    ]


def civilcomments(folder, layout, rows):
    if layout == "wilds":
        indexed = [{"": index, **row} for index, row in enumerate(rows)]
        write_csv(folder / "civilcomments_v1.0/all_data_with_identities.csv", indexed)
        return folder
    if layout == "all_data":
        rows = [row | {"split": row["split"].replace("val", "train")} for row in rows]
        write_csv(folder / "all_data.csv", rows)
        return folder

    def part(wanted, label):
        renamed = {"toxicity": label}
        return [
            {renamed.get(key, key): value for key, value in row.items() if key != "split"}
            for row in rows
            if (row["split"] == "test") == wanted
        ]

    write_csv(folder / "train.csv", part(False, "target"))
    if layout == "competition":
        write_csv(folder / "test_public_expanded.csv", part(True, "toxicity")[:10])
        write_csv(folder / "test_private_expanded.csv", part(True, "toxicity")[10:])
    return folder


def save_image(path, pixels):
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=95)


def faces(rows=24):
    """(pixels, blond, male, partition). Only the margins, which a centre crop removes, are red."""
    for row in range(rows):
        pixels = np.full((218, 178, 3), 60 + 120 * (row % 2))
        pixels[:12], pixels[-12:] = (255, 0, 0), (255, 0, 0)
        yield pixels, row % 2, row // 2 % 2, [0, 0, 0, 0, 1, 2][row // 4 % 6]


def cued_images(train, validation, test, size=40):
    """(pixels, label, group, partition), with the signals of `spurious` as colours.

    The redness of a square is a weak sign of the label. The blueness of the background is a strong
    one in group 1, and points the wrong way in group 0, a tenth of the images.
    """
    random = np.random.default_rng(0)
    for partition in np.repeat([0, 1, 2], [train, validation, test]):
        label, group = int(random.integers(2)), int(random.random() >= 0.1)
        honest, cue = (2 * label - 1) * np.array([0.8, 3 * group - 1.5]) + random.normal(size=2)
        pixels = random.normal(128, 8, (size, size, 3))
        pixels[:, :, 2] += 25 * cue
        top, left = random.integers(size // 2, size=2)
        pixels[top : top + size // 2, left : left + size // 2, 0] += 35 * honest
        yield pixels, label, group, int(partition)


def celeba(folder, layout, images):
    base = folder / {"torchvision": "celeba", "wilds": "celebA_v1.0"}.get(layout, "")
    pictures = base / "img_align_celeba" / ("img_align_celeba" if layout == "kaggle" else "")
    if layout == "in folders":
        base, pictures = folder / "Anno", folder / "Img" / "img_align_celeba"
        for name in "Anno", "Eval":
            (folder / name).mkdir(parents=True)
    attributes, partitions = [], []
    for number, (pixels, blond, male, partition) in enumerate(images, 1):
        name = f"{number:06}.jpg"
        save_image(pictures / name, pixels)
        signs = {"Blond_Hair": 2 * blond - 1, "Male": 2 * male - 1}
        attributes.append({"image_id": name, **dict.fromkeys(ATTRIBUTES.split(), -1), **signs})
        partitions.append({"image_id": name, "partition": partition})
    if layout in ("kaggle", "wilds"):
        write_csv(base / "list_attr_celeba.csv", attributes)
        write_csv(base / "list_eval_partition.csv", partitions)
        return folder
    end = "\r\n" if layout == "official" else "\n"
    lines = [str(len(attributes)), " ".join(ATTRIBUTES.split()) + " "]
    lines += [" ".join(f"{value:>2}" for value in row.values()) for row in attributes]
    (base / "list_attr_celeba.txt").write_text(end.join(lines) + end, newline="")
    lines = [f"{row['image_id']} {row['partition']}" for row in partitions]
    base = folder / "Eval" if layout == "in folders" else base
    (base / "list_eval_partition.txt").write_text(end.join(lines) + end, newline="")
    return folder


def chexpert(folder, layout, patients=60):
    """Each patient has four studies, one for each mix of findings. The first has two views."""
    top = "CheXpert-v1.0" if layout == "full" else "CheXpert-v1.0-small"
    base = folder if layout == "kaggle" else folder / top
    if layout == "batches":
        top, base = "CheXpert-v1.0", folder / "CheXpert-v1.0 batch 1 (validate & csv)"
        base.mkdir(parents=True)
    rows = []
    for patient in range(1, patients + 1):
        batch = folder / f"CheXpert-v1.0 batch {patient % 3 + 2} (train {patient % 3 + 1})"
        cells = ["0.0", "1.0"] if patient % 2 else ["", "-1.0"]
        for study, view in [(0, "2_lateral"), *((study, "1_frontal") for study in range(4))]:
            path = f"train/patient{patient:05}/study{study + 1}/view{view}.jpg"
            file = batch / path.removeprefix("train/") if layout == "batches" else base / path
            save_image(file, np.full((48, 40 + patient % 20), 60 + 120 * (study // 2)))
            frontal = view == "1_frontal"
            rows.append(
                {"Path": f"{top}/{path}", "Sex": "Female", "Age": 50}
                | {"Frontal/Lateral": "Frontal" if frontal else "Lateral", "AP/PA": "AP" * frontal}
                | dict.fromkeys(map(str.strip, FINDINGS.split(",")), "")
                | {"Pleural Effusion": cells[study // 2], "Support Devices": cells[study % 2]}
            )
    write_csv(base / "train.csv", rows)
    write_csv(base / "valid.csv", [rows[0] | {"Path": rows[0]["Path"].replace("train", "valid")}])
    return folder


def untrained_backbone(folder, architecture="test_resnet"):
    """Random weights, saved as timm's models are on the hub. The default is a very small ResNet."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model(architecture)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
