"""`connect` and `destroy`."""

from typing import Annotated

import typer

from nodetide.cli.deployment.deploy import Name, Subscription
from nodetide.cli.deployment.sign_in import azure_or_stand_in
from nodetide.cli.nodes.progress import activity
from nodetide.cli.options import all_parsed
from nodetide.cli.output import AsJson, Yes, confirm, counted, note, print_json, say
from nodetide.deploy import record
from nodetide.deploy.parameters import Choices
from nodetide.deploy.rollout import deployment_of, runs_of
from nodetide.deploy.teardown import Teardown
from nodetide.head.client import Client
from nodetide.head.home import home
from nodetide.model.errors import OperationFailed


def connect(subscription: Subscription = None, name: Name = None, as_json: AsJson = False) -> None:
    """Work with a deployment that another admin or `az deployment` made."""
    subscription, name = _which(subscription, name)
    azure = azure_or_stand_in()
    run = runs_of(azure, subscription, name).last()
    deployment = deployment_of(run) if run else None
    if deployment is None:
        state = f"stands at {run.state}" if run else "does not exist"
        raise OperationFailed(f"The Azure deployment nodetide-{name} {state}. Check --name, or run `nodetide deploy`.")
    if not Teardown(azure, subscription, name).has_app:
        raise OperationFailed(f"Deployment {name} was destroyed. `nodetide deploy` makes it again.")
    record.remember(deployment)
    print_json(deployment) if as_json else say(f"{home()} is now for {name}, at {deployment.api_url}.")


def destroy(
    subscription: Subscription = None,
    name: Name = None,
    skip_app: Annotated[
        bool, typer.Option("--skip-app", help="The app is broken: ask only Azure about nodes.")
    ] = False,
    also: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A further subscription in which a cluster was granted.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete a deployment that has no nodes. Its vault, images and home disk stay."""
    subscription, name = _which(subscription, name)
    teardown = Teardown(azure_or_stand_in(), subscription, name, [_subscription("--also", each) for each in also or []])
    if teardown.has_app and not skip_app:
        if record.known_deployment() is None:
            raise OperationFailed("The app must be asked about its nodes. Run `nodetide connect`, or add --skip-app.")
        teardown.refuse_if_the_app_has_nodes(Client())
    teardown.refuse_if_azure_has_nodes("Release them, or delete them. Nothing was deleted.")
    for resource in teardown.doomed:
        note(f"- {resource.type} {resource.name}")
    if teardown.starter:
        note("The head node goes with its slurm.conf, munge key and users. No backup has those. Only /home stays.")
    if not yes:
        confirm(f"Delete {name}: {counted(len(teardown.doomed), 'resource')}, with all records? `backup` saves those.")
    with activity() as tell:
        teardown.run(tell)
    record.forget()
    if as_json:
        return print_json({"deleted": teardown.doomed, "kept": teardown.kept})
    say(f"Deployment {name} is deleted.")
    for resource, what in teardown.kept.items():
        say(f"Kept {resource.type} {resource.name}, with {what}.")
    for group in [teardown.group, *[f"{name}-{teardown.starter}-nodes"] * bool(teardown.starter)]:
        say(f"To be rid of a resource group and all that it still holds: az group delete -n '{group}'")


def _subscription(option: str, text: str) -> str:
    return all_parsed(Choices, {"subscription": (option, text)}).subscription or ""


def _which(subscription: str | None, name: str | None) -> tuple[str, str]:
    given = all_parsed(Choices, {"subscription": ("--subscription", subscription), "name": ("--name", name)})
    return record.which(given.subscription, given.name)
