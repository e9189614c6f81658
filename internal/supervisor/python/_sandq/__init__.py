"""The supervisor: standard library only, Python 3.8 or later. The Go package comment gives the protocol."""
