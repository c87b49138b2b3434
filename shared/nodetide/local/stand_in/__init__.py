"""Stands in for Azure on loopback, so that the real SDKs can call it.

`api` and `management` put HTTP routes on the models in `nodetide.sim`. `guests` boots each VM as a process that runs
the real agent, inside a `box` if its set-up would change this machine.
"""
