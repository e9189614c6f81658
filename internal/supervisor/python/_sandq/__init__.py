"""The Python that runs in containers: standard library only, 3.8 or later. ../../pid1 starts it and talks to it."""
