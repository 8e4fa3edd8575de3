"""Files that are valid, but probably not what their writer meant."""

from pathlib import Path

import pytest
from commands import fairsel

AUDIT = "audit rows.csv --label y --group g --prob p --resamples 0 --permutations 9"
ROWS = "1,f,.9,a\n0,m,.2,b\n1,m,.8,c\n0,f,.7,d\n"
CLEAN = f"y,g,p,t\n{ROWS}"
WEIGHTED = "y,g,p,t\n1,f,.9,{0}\n0,m,.2,{0}\n1,m,.8,{0}\n0,f,.7,{0}\n"


def audit(text, flags=""):
    Path("rows.csv").write_text(text)
    return fairsel(f"{AUDIT} {flags}")


@pytest.mark.parametrize(
    ("text", "flags", "warning"),
    [
        (CLEAN + '1,f,.9,"he said\n0,m,.2,ok\n0,f,.7,5 feet 2"\n', "", "line 6: a cell that"),
        ('t\ty\tg\tp\n"hi\t1\tf\t.9\nbye"\t1\tm\t.8\nz\t0\tf\t.1\n', "", "line 2: a cell that"),
        (CLEAN + '1,f,.9,"he said\n0,f,.7,2"', "", "line 6: a cell that"),
        (f"y,sex,p,t\n{ROWS}{CLEAN}", "", "5 of the rows above the header"),
        (CLEAN + "1,F.,.6,e\n", "", "'F.' and 'f', which count as different groups"),
        (CLEAN + '1,  "f",.6,e\n', "", "which count as different groups"),
        (CLEAN + "1,Other,.6,e\n", "--unknown-group other", "'Other', which stays a group"),
        (WEIGHTED.format(0.9), "--prob t", "In 4 rows the probabilities do not add up to 1"),
        (WEIGHTED.format(30), "--weight t", "give them as --count"),
    ],
)
def test_a_doubtful_file_gets_one_warning(text, flags, warning):
    result = audit(text, flags)
    assert result.exit_code == 0
    assert result.stderr.count("Warning") == 1 and warning in result.stderr


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CLEAN + '1,f,.9,"well,\nperhaps"\n1,f,.9,"a\nb, c, d, e"\n', ""),
        (f"Scores,,,\nMay,2020,,\n\ntruth,who,model,note\n{CLEAN}\n,,,\n", ""),
        (CLEAN, "--unknown-group other"),
        (WEIGHTED.format(1), "--weight t"),
        (WEIGHTED.format(2.5), "--weight t"),
    ],
)
def test_a_sound_file_gets_none(text, flags):
    result = audit(text, flags)
    assert (result.exit_code, result.stderr) == (0, "")


def test_weights_that_are_all_zero_are_refused():
    result = audit(WEIGHTED.format(0), "--weight t")
    assert result.exit_code == 2 and "every weight in column 't' is 0" in result.stderr
