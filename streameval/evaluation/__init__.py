"""`evaluate` and `compare`, and the other runs behind the command: from `Options` and files to `Results`.

Importing this package does not import Arrow. The modules that read files do, and they load on first use.
"""
