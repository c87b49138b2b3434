"""Stands in for the Functions host.

`__main__` reads the bindings of `function_app.py` and the settings of `host.json`, and fires the triggers.
"""
