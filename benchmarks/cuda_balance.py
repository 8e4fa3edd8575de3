"""How evenly the CUDA kernels of an audit spread their work, counted on the host stand-in.

It needs no GPU, and measures no time: the figures are basic blocks that each thread ran.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests" / "cuda_on_host"))
from host_build import COUNTED, CSRC, HERE, build_module, build_stand_in, run_pytest


def main() -> None:
    with TemporaryDirectory() as name:
        build_stand_in(folder := Path(name))
        kernels = ["sort_rows.cu", "rank_rows.cu", *COUNTED]
        build_module(folder, sorted(folder.glob("*.o")), CSRC, kernels)
        test = f"{HERE / 'cuda_only_cases.py'}::test_ties_leave_no_thread_more_work"
        run = run_pytest(folder, "ascending", "-rP", test)
    print(run.stdout)
    raise SystemExit(run.returncode)


if __name__ == "__main__":
    main()
