"""The training methods, by name."""

from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.methods.dro import GroupDRO
from fairsel_fast.training.methods.erm import ERM
from fairsel_fast.training.methods.sufficiency import Sufficiency

METHODS: dict[str, type[Method]] = {
    "sufficiency": Sufficiency,
    "erm": ERM,
    "dro": GroupDRO,
}
