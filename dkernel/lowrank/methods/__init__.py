"""The ways to select columns. A new one is a file here, and a line in `METHODS`."""

from dkernel.lowrank.methods import adaptive, diagonal, ikbla, kbla, ns, rpcholesky, uniform
from dkernel.lowrank.selection import Method

METHODS: dict[str, Method] = {
    "adaptive": adaptive.METHOD,
    "rpcholesky": rpcholesky.METHOD,
    "ikbla": ikbla.METHOD,
    "kbla": kbla.METHOD,
    "uniform": uniform.METHOD,
    "diagonal": diagonal.METHOD,
    "ns": ns.METHOD,
}
#: Other names for them.
ALIASES = {"nbkm": "uniform"}
