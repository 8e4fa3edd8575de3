"""`python -m fairsel_fast` is the `fairsel` command."""

from fairsel_fast.cli import main

if __name__ == "__main__":
    main()
