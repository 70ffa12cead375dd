"""How a function is to be captured. A pickled function names this class."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Options:
    fullgraph: bool = False
    dynamic: bool | None = None
    backend: str = "native"
    disable: bool = False
    quiet: bool = False  # for regions and backward passes, which the user did not ask for by name
    freeze: bool = False
    tunes: bool = False
    uses_graphs: bool = False  # on CUDA
