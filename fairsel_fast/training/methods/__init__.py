"""The training methods, by name."""

from fairsel_fast.training.methods.base import Method
from fairsel_fast.training.methods.dro import GroupDRO
from fairsel_fast.training.methods.eiil import EIIL
from fairsel_fast.training.methods.erm import ERM
from fairsel_fast.training.methods.fams import FAMS
from fairsel_fast.training.methods.parity import Parity
from fairsel_fast.training.methods.snn import SNN
from fairsel_fast.training.methods.sufficiency import Sufficiency

METHODS: dict[str, type[Method]] = {
    "sufficiency": Sufficiency,
    "parity": Parity,
    "erm": ERM,
    "dro": GroupDRO,
    "fams": FAMS,
    "snn": SNN,
    "eiil": EIIL,
}
