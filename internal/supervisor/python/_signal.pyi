# The C module under signal, which costs a forked child far less than its wrapper.
from signal import *  # noqa: F401,F403
