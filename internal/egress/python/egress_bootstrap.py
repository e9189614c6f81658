"""Loads the egress proxy from the first line of stdin."""
import json
import sys
import types

setup = json.loads(sys.stdin.readline())
for name, source in setup.pop("modules"):
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["egress_proxy"].main(setup)
