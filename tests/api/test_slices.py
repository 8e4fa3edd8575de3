"""The search for slices, from Python and from the command line."""

import numpy as np
import pandas as pd
import pytest
from commands import fairsel, parsed

import fairsel_fast as fs

COLUMNS = ["age", "priors", "city", "note"]


def people(rows, seed=0, harmed=None, cluster_size=1):
    """The rows of a cluster share their columns, their label and their score."""
    random = np.random.default_rng(seed)
    rows //= cluster_size
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 30, rows),
            "priors": random.exponential(3, rows),
            "city": random.choice(["<b>Oslo</b>", "Rome\x1b[31m", "None", "Lima"], rows),
            "note": [
                " ".join(f"W{x}," for x in row) for row in random.integers(60, size=(rows, 5))
            ],
            "y": random.integers(2, size=rows),
            "id": np.arange(rows),
        }
    )
    frame.loc[random.random(rows) < 0.1, "priors"] = np.nan
    wrong = random.random(rows) < (0.15 if harmed is None else 0.15 + 0.45 * harmed(frame))
    frame["z"] = (2 * (frame.y ^ wrong) - 1) * random.exponential(2, rows)
    return frame.loc[frame.index.repeat(cluster_size)].reset_index(drop=True)


def slices_of(frame, clusters=None, **options):
    return fs.Audit(frame.y, logits=frame.z, clusters=clusters).slices(frame[COLUMNS], **options)


def young_in_lima(frame):
    return (frame.age < 25) & (frame.city == "Lima")


@pytest.mark.parametrize(
    ("where", "harmed"),
    [
        ("age < 25 and city = 'Lima'", young_in_lima),
        ("priors is missing", lambda x: x.priors.isna()),
        ("22 <= age < 25", lambda x: x.age.between(22, 24)),
        (
            "city = 'None' and note has 'w7'",
            lambda x: (x.city == "None") & x.note.str.contains("W7,"),
        ),
    ],
)
def test_a_planted_slice_is_named_once_and_exactly(where, harmed):
    frame = people(40_000, harmed=harmed)
    [found] = slices_of(frame, level=0.999, rates=["error"])
    assert found.where == where
    assert found.columns == [name for name in COLUMNS if name in where]
    assert np.array_equal(found.mask(), harmed(frame))
    assert found.interval[0] < 0.45 < found.interval[1]
    assert found.value == found.count / found.rows
    assert found.rows < 0.6 * found.size


def test_deferral_is_searched_too():
    frame = people(10_000)
    frame.loc[young_in_lima(frame), "z"] /= 100
    [found] = slices_of(frame, coverage=0.7, level=0.999)
    assert (found.figure, found.coverage, found.columns) == ("deferral", 0.7, ["age", "city"])
    assert found.value > 0.98


@pytest.mark.parametrize("cluster_size", [1, 10])
def test_a_fair_model_seldom_has_a_slice(cluster_size):
    frames = (people(3000, seed, cluster_size=cluster_size) for seed in range(40))
    assert sum(bool(slices_of(x, x.id if cluster_size > 1 else None)) for x in frames) <= 4


def test_every_class_is_searched():
    frame = people(20_000)
    labels = frame.id.to_numpy() % 3
    predictions = np.where(young_in_lima(frame) & (labels == 2), 0, labels)
    audit = fs.Audit(labels, predictions=predictions, confidence=frame.z.abs())
    [found] = audit.slices(frame[COLUMNS], rates=["fnr"])
    assert (found.positive_class, found.value, found.others) == (2, 1, 0)


def test_what_cannot_be_searched_is_refused():
    frame = people(200)
    audit = fs.Audit(frame.y, logits=frame.z)
    with pytest.raises(ValueError, match="too large"):
        audit.slices({f"x{at}": frame.age for at in range(500)})
    with pytest.raises(ValueError, match="100 rows"):
        audit.slices(frame[:100])
    with pytest.raises(ValueError, match="a loss"):
        fs.Audit(loss=frame.age, confidence=frame.z).slices(frame)


@pytest.fixture
def command(tmp_path):
    frame = people(6000, harmed=lambda x: x.city.str.contains("Oslo|Rome") & (x.age < 25))
    frame.assign(y2=frame.y).to_csv(tmp_path / "rows.csv", index=False)
    flags = f"--logit z --resamples 0 --permutations 0 --search {','.join(COLUMNS)}"
    return f"audit {tmp_path / 'rows.csv'} {flags}", frame


def test_the_command_agrees_and_keeps_text_as_text(command, tmp_path):
    command, frame = command
    expected = [found.to_dict() for found in slices_of(frame)]
    assert parsed(f"{command} --label y")["slices"] == expected
    output = fairsel(f"{command} --label y --report {tmp_path / 'page.html'}").output
    assert "<b>Oslo</b>" in output
    assert r"Rome\x1b[31m" in output
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;Oslo" in page
    assert "<b>Oslo" not in page


def test_show_lists_a_slices_surest_mistakes(command):
    command, frame = command
    result = parsed(f"{command} --label y --rate error --show id")
    slices = slices_of(frame, rates=["error"])
    assert len(slices) >= 2
    for found, shown in zip(slices, result["mistakes"], strict=True):
        wrong = frame[found.mask() & ((frame.z > 0) != frame.y)]
        assert shown["where"] == found.where
        assert [int(x["text"]) for x in shown["rows"]] == list(wrong.z.abs().nlargest(3).index)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--label y --weight age", "cannot take weights"),
        ("--label y --count age", "cannot take counted"),
        ("--label y,y2", "one audit at a time"),
        ("--label y --against z", "--against"),
        ("--label y --rate selection", "no worse side"),
        ("--label y --search y", "the label"),
        ("--label y --search absent", "absent"),
        ("--group city", "needs the true classes"),
    ],
)
def test_the_command_refuses(command, flags, reason):
    result = fairsel(f"{command[0]} {flags}")
    assert result.exit_code == 2
    assert reason in result.output
