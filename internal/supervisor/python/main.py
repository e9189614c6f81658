"""PID 1 of a sandbox. Only a forked child that is to run Python gets past serve()."""
blank_globals = dict(globals(), __doc__=None)
vars(__import__("sys")).update(dont_write_bytecode=True)

from _sandq import program, startup  # noqa: E402

supervisor = startup.start()  # named, so that no child spends page faults on freeing it
program.run(blank_globals, *supervisor.serve())
