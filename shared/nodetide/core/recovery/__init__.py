"""What keeps the promises when nodetide itself was away, late or wrong.

Silence is not evidence. `gaps` says when "not busy" may be believed, and `restore` distrusts rows that were put back
from a copy. `ordering` weighs an event against those before it, and `quarantine` keeps a bad row to its own node.
"""
