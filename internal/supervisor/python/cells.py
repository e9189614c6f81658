"""A session's interpreter, where there is no zygote to fork one."""
from _sandq import cell

cell.serve(3)
