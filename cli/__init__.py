"""The ``ttport`` command and the pytest plugin: argument handling and printing only."""
