"""The way to Azure, for the commands that take it."""

from nodetide.adapters.management.azure import Azure
from nodetide.cli.output import note
from nodetide.deploy.record import hosts
from nodetide.head.home import home


def azure_or_stand_in() -> Azure:
    found = hosts()
    if found.is_stand_in:
        note(f"This is a rehearsal on the local stack of {home()}. For Azure, set NODETIDE_HOME to another folder.")
    return Azure(found)
