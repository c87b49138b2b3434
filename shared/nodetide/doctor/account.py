"""Checks of the subscription: sign-in, rights, providers, resource groups and the reply queue."""

from collections.abc import Iterator
from functools import cache

from nodetide.adapters.management.resources import Resources
from nodetide.adapters.management.roles import Roles
from nodetide.control.ports import CloudError
from nodetide.deploy.grants import has_reply_queue
from nodetide.deploy.needs import needs_of
from nodetide.doctor.findings import Finding, passed, problem, skipped
from nodetide.doctor.lookups import Lookups
from nodetide.model.errors import OperationFailed
from nodetide.model.names import reply_queue

_PROVIDERS = ("Microsoft.Compute", "Microsoft.Network")
_TO_GRANT = "Microsoft.Authorization/roleAssignments/write"
_TO_DEPLOY = ("Microsoft.Web/sites/write", "Microsoft.Authorization/roleDefinitions/write", _TO_GRANT)
_GRANT = "Run `nodetide cluster grant` with this file."


def sign_in(lookups: Lookups) -> Iterator[Finding]:
    try:
        name = lookups.azure.hosts.caller()[1]
    except OperationFailed as error:
        yield problem("NotSignedIn", str(error), "Install the Azure CLI if need be, and run `az login`.")
        return
    unseen = []
    for subscription, pool in _subscriptions(lookups).items():
        try:
            Resources(lookups.azure, subscription).is_registered(_PROVIDERS[0])
        except CloudError as error:
            if not error.definite:
                raise
            message = f"{name} cannot read subscription {subscription}: {error.reason.message}"
            advice = "Compare it with `az account list`. If it is in another tenant, run `az login --tenant`."
            unseen.append(problem("NoSubscription", message, advice, lookups.path_of(pool, "subscription")))
    yield from unseen or [passed(f"Signed in as {name}.")]


def permissions(lookups: Lookups) -> Iterator[Finding]:
    roles = cache(lambda subscription: Roles(lookups.azure, subscription))
    caller, name = lookups.azure.hosts.caller()
    deployment, subscription = lookups.deployment, lookups.spec.azure.subscription
    if deployment is None:
        scope = f"/subscriptions/{subscription}"
        if lacking := [action for action in _TO_DEPLOY if not roles(subscription).allows(caller, action, scope)]:
            message = f"{name} lacks {', '.join(lacking)} on the subscription, which `nodetide deploy` needs."
            yield problem("CannotDeploy", message, "Ask for Owner, or for Contributor with User Access Administrator.")
    for need in needs_of(lookups.spec):
        allows, what = roles(need.scope.subscription).allows, f"{need.what} {need.scope.name}"
        if deployment:
            lacking = [each for each in need.actions if not allows(deployment.app_principal_id, each, need.scope)]
            if not lacking:
                continue
            yield problem("AppLacksRights", f"The function app lacks {lacking[0]} on {what}.", _GRANT)
        if not allows(caller, _TO_GRANT, need.scope):
            advice = "Have an owner of it run `nodetide cluster grant`, or ask for User Access Administrator there."
            yield problem("CannotGrant", f"{name} may not give roles on {what}.", advice)


def providers(lookups: Lookups) -> Iterator[Finding]:
    for subscription in _subscriptions(lookups):
        for provider in _PROVIDERS:
            if not Resources(lookups.azure, subscription).is_registered(provider):
                advice = f"Run: az provider register --namespace {provider} --subscription {subscription}"
                yield problem("ProviderNotRegistered", f"{provider} is not registered in {subscription}.", advice)


def groups(lookups: Lookups) -> Iterator[Finding]:
    state_of = cache(lambda subscription, group: Resources(lookups.azure, subscription).state_of_group(group))
    for name, _, place in lookups.pools():
        group, path = place.resource_group, lookups.path_of(name, "resource_group")
        state = state_of(place.subscription, group)
        if state is None:
            advice = f"Run: az group create -n '{group}' -l {place.location} --subscription {place.subscription}"
            yield problem("NoResourceGroup", f"There is no resource group {group}.", advice, path)
        elif state == "Deleting":
            yield problem("GroupIsDeleting", f"Resource group {group} is being deleted.", "Name another.", path)


def replies(lookups: Lookups) -> Iterator[Finding]:
    if lookups.deployment is None:
        yield skipped("Not looked for in Azure, since `deploy` or `connect` has not run yet.")
    elif not has_reply_queue(lookups.azure, lookups.deployment, lookups.spec.name):
        yield problem("NoReplyQueue", f"There is no queue {reply_queue(lookups.spec.name)}.", _GRANT)


def _subscriptions(lookups: Lookups) -> dict[str, str]:
    """Each with a pool that lies in it."""
    return {place.subscription: name for name, _, place in lookups.pools()}
