"""The zygote, started under a job's own command line. Only its children get past next(serving)."""
blank_globals = dict(globals(), __doc__=None)

from _sandq import child, forking, program, startup  # noqa: E402

socket = startup.start(blank_globals)
# Looked up before the fork, since in a child each attribute would write to several pages.
serving, live, run = forking.serve(socket, blank_globals), child.live, program.run
next(serving)
run(*live(socket))
