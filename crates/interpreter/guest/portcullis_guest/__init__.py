"""The sandbox's side of the code interpreter. It starts at `server.main`.

It has no more rights than the code that it runs, so the host believes nothing that it says.
"""
