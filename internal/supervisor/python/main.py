"""PID 1 of a sandbox. Only a zygote gets past the first serve(), and only its children past the second."""
blank_globals = dict(globals(), __doc__=None)
vars(__import__("sys")).update(dont_write_bytecode=True)

from _sandq import child, forking, program, startup  # noqa: E402

supervisor = startup.start()  # named, so that no child spends page faults on freeing it
socket = supervisor.serve()
forking.serve(socket, blank_globals)
program.run(*child.live(socket))
