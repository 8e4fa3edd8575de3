"""`fairsel info`."""

from fairsel_fast.cli.output import JsonFlag, print_json, show


def info(as_json: JsonFlag = False) -> None:
    """Say which kernels were built, and which this machine can use."""
    from fairsel_fast.ops import backend_info
    from fairsel_fast.report.tables import pairs

    facts = backend_info()
    if as_json:
        print_json(facts)
    else:
        show(pairs({name: _in_words(value) for name, value in facts.items()}))


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ", ".join(value)
    return str(value or "none")
