"""The zygote, started under a job's own command line. Only its children get past next(serving)."""
blank_globals = dict(globals(), __doc__=None)

from _sandq import child, forking, program, startup  # noqa: E402

socket = startup.start(blank_globals)
serving = forking.serve(socket, blank_globals)
next(serving)
program.run(*child.live(socket))
