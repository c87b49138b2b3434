"""The steps of `nodetide deploy`. Each can be taken again."""

import json
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nodetide.adapters.management.azure import Azure
from nodetide.adapters.management.deployments import Deployments, Run, Step
from nodetide.adapters.management.images import Images
from nodetide.adapters.management.publishing import Publisher
from nodetide.adapters.management.resources import Resources
from nodetide.adapters.management.roles import Roles
from nodetide.control.cloud.vm_spec import DEPLOYMENT_TAG
from nodetide.control.ports import CloudError
from nodetide.core.azure.errors import azure_reason, for_an_admin
from nodetide.core.azure.root_cause import root_cause
from nodetide.deploy.shipped import template
from nodetide.model.api.health import AppHealth
from nodetide.model.deployment import Deployment, ResourceChange
from nodetide.model.errors import BadInput, OperationFailed
from nodetide.model.reasons import Reason
from nodetide.model.resource_ids import ResourceId

Tell = Callable[[str], None]

# `destroy` spares what has it. Its value says what the resource holds.
KEEP_TAG = "nodetide-keep"
STARTER_IMAGE = "Debian:debian-12:12-gen2:latest"

_SECRETS = {"secret": "secret", "adminToken": "admin-token"}
_VAULTS, _VAULTS_VERSION = "microsoft.keyvault/vaults", "2023-07-01"
# A new role takes effect within minutes.
_PAUSES = (1, 15, 45, 90, 120)
_PASSING_TROUBLES = ("403", "not authorized", "authorizationpermissionmismatch", "inaccessiblestorage", "restarted")
_PUBLISH_SECONDS = 900
_REFRESH_SECONDS = 90


class StepFailed(OperationFailed):
    def __init__(self, where: str, reason: Reason, others: list[str] | None = None) -> None:
        reason, more = for_an_admin(reason), "".join(f"\nAlso: {each}" for each in dict.fromkeys(others or []))
        super().__init__(f"{reason.code} ({reason.kind})\n{reason.message}\n\n{reason.advice}\n\n{where}{more}")
        self.reason = reason


def runs_of(azure: Azure, subscription: str, name: str) -> Deployments:
    return Deployments(azure, subscription, f"nodetide-{name}")


def deployment_of(run: Run) -> Deployment | None:
    with suppress(ValidationError):
        return Deployment.model_validate(run.outputs)
    return None


class Rollout:
    def __init__(self, azure: Azure, subscription: str, name: str, tell: Tell) -> None:
        self._azure, self._subscription, self._name, self._tell = azure, subscription, name, tell
        self._runs, self._resources = runs_of(azure, subscription, name), Resources(azure, subscription)

    def last_run(self) -> Run | None:
        """One that was started and left, as by Ctrl-C, goes on in Azure and is waited for."""
        run = self._runs.last()
        if run and not run.has_ended:
            self._tell("An earlier deployment is still under way. Waiting for it.")
            return self._follow()[0]
        return run

    def parameters_in_force(self, run: Run) -> dict[str, Any]:
        """After `destroy`, only those of what it kept."""
        listed = self._resources.listed(run.parameters.get("resourceGroupName", self._name))
        ours = [each for each in listed if each.tags.get(DEPLOYMENT_TAG) == self._name]
        kept = ["location", "resourceGroupName", "adminIds"] * bool(ours)
        kept += ["homeGb"] * any(each.id.type.lower() == "microsoft.compute/disks" for each in ours)
        if any(KEEP_TAG not in each.tags for each in ours):
            kept += run.parameters.keys() - {"homeGb"}
        return {name: value for name, value in run.parameters.items() if name in kept}

    def dismiss(self, deployment: Deployment, admins: list[str]) -> None:
        """A template only adds role assignments."""
        roles, group = (
            Roles(self._azure, self._subscription),
            ResourceId.of_group(self._subscription, deployment.resource_group),
        )
        for held in (each for admin in admins for each in roles.assignments_to(admin)):
            if ResourceId(held.scope).lies_in(group) and held.scope.endswith("/secrets/admin-token"):
                roles.revoke(held)

    def plan(self, parameters: dict[str, Any], location: str) -> list[ResourceChange]:
        """Adds the parameters that depend on what exists."""
        if parameters.get("starterCluster") and not self._has_head(parameters):
            image = Images(self._azure, self._subscription, parameters["location"]).read(STARTER_IMAGE)
            if image is None:
                raise OperationFailed(
                    f"{parameters['location']} has no image {STARTER_IMAGE}, which the starter needs."
                )
            parameters["imageVersion"] = image.pinned.rpartition(":")[2]
        try:
            changes = self._runs.what_if(location, template(), parameters)
        except CloudError as error:
            raise StepFailed("Azure refused the template. Nothing was changed.", error.reason) from None
        vault = next((each.id for each in changes if ResourceId(each.id).type.lower() == _VAULTS), None)
        if vault is None:
            raise OperationFailed(
                "Azure's preview lacks the Key Vault, so its secrets might be overwritten. Try again."
            )
        for parameter, name in _SECRETS.items():
            if not self._has_secret(vault, name):
                parameters[parameter] = secrets.token_urlsafe(48)
                changes.append(ResourceChange(id=f"{vault}/secrets/{name}", change="create"))
        if parameters["alertFormat"] and not (parameters.get("alertUrl") or self._has_secret(vault, "alert-url")):
            raise BadInput("--alert-format needs --webhook, since none was given before.")
        return changes

    def deploy(self, parameters: Mapping[str, Any], location: str) -> Deployment:
        pauses = iter(_PAUSES[:3])
        while True:
            try:
                return self._deploy_once(parameters, location)
            except StepFailed as failure:
                self._pause_or_raise(failure, failure.reason.kind == "transient", next(pauses, None))

    def publish(self, deployment: Deployment, package: Path) -> None:
        publisher, pauses = Publisher(self._azure, ResourceId(deployment.app_id)), iter(_PAUSES)
        while True:
            try:
                return self._publish_once(publisher, package)
            except StepFailed as failure:
                is_passing = any(words in failure.reason.message.lower() for words in _PASSING_TROUBLES)
                self._pause_or_raise(failure, is_passing or failure.reason.kind == "transient", next(pauses, None))

    def await_health(self, deployment: Deployment, build: str, patience: float) -> None:
        began = refreshed_at = time.monotonic()
        while trouble := self._trouble_with(deployment, build):
            self._tell(f"Waiting for the app. {trouble}")
            if time.monotonic() > began + patience:
                advice = f"Read the exceptions in Application Insights ({deployment.name}-insights), and deploy again."
                reason = root_cause(trouble) or Reason(code="AppUnhealthy", kind="boot", message=trouble, advice=advice)
                raise StepFailed(f"The package is published, and the app was not well after {patience:.0f} s.", reason)
            if time.monotonic() > refreshed_at + _REFRESH_SECONDS:
                Publisher(self._azure, ResourceId(deployment.app_id)).refresh()
                refreshed_at = time.monotonic()
            _pause_since(began)

    def _has_head(self, parameters: Mapping[str, Any]) -> bool:
        group = ResourceId.of_group(self._subscription, parameters.get("resourceGroupName", self._name))
        head = f"{group}/providers/Microsoft.Compute/virtualMachines/{self._name}-{parameters['starterCluster']}-head"
        return self._resources.properties_of(head, "2024-03-01") is not None

    def _has_secret(self, vault: str, name: str) -> bool:
        return self._resources.properties_of(f"{vault}/secrets/{name}", _VAULTS_VERSION) is not None

    def _deploy_once(self, parameters: Mapping[str, Any], location: str) -> Deployment:
        try:
            self._runs.start(location, template(), parameters)
        except CloudError as error:
            raise StepFailed("Azure refused the template.", error.reason) from None
        run, steps = self._follow()
        if run.state == "Succeeded":
            return Deployment.model_validate(run.outputs)
        failed = [(step.target, _cause_in(step.error)) for step in self._runs.failures(steps)]
        # One failure leaves others without what they need.
        failed.sort(key=lambda each: each[1].kind == "transient" or each[1].code.endswith("ResourceNotFound"))
        again = "What was made stays. Run `nodetide deploy` again when this is mended."
        if not failed:
            raise StepFailed(f"The deployment ended as {run.state}. {again}", _cause_in(run.error))
        (target, reason), others = failed[0], [f"{why.code} at {each.type}" for each, why in failed[1:]]
        raise StepFailed(f"That was at {target.type} {target.name}. {again}", reason, others)

    def _follow(self) -> tuple[Run, list[Step]]:
        began = time.monotonic()
        while True:
            run, steps = self._runs.last(), self._runs.steps()
            if run is None:
                raise OperationFailed("The deployment was deleted from the subscription's history. Deploy again.")
            if run.has_ended:
                return run, steps
            names = (step.target.name for step in steps if step.state not in ("Succeeded", "Failed"))
            working = ", ".join(sorted({name.rpartition(f"{self._name}-")[2] for name in names}))
            done = len({step.target for step in steps if step.state == "Succeeded"})
            self._tell(f"Deploying: {done} parts done" + f", at work on {working}" * bool(working))
            _pause_since(began)

    def _publish_once(self, publisher: Publisher, package: Path) -> None:
        self._tell(f"Publishing {package.stat().st_size / 1e6:.0f} MB")
        where = "That was in publishing the package. Run `nodetide deploy` again when this is mended."
        try:
            upload, began = publisher.upload(package), time.monotonic()
            while not (found := publisher.progress(upload)).has_ended:
                if time.monotonic() > began + _PUBLISH_SECONDS:
                    raise StepFailed(where, azure_reason("PublishTimedOut", "The app has not taken the package."))
                _pause_since(began)
        except CloudError as error:
            is_busy = error.reason.code == "Http409"
            raise StepFailed(
                where, azure_reason("DeploymentActive", error.reason.message) if is_busy else error.reason
            ) from None
        if found.failure:
            raise StepFailed(where, root_cause(found.failure) or azure_reason("PublishFailed", found.failure))

    def _pause_or_raise(self, failure: StepFailed, may_pass: bool, pause: int | None) -> None:
        if not may_pass or pause is None:
            raise failure
        self._tell(f"{failure.reason.code}, which may pass. Trying again in {pause} s.")
        time.sleep(pause)

    def _trouble_with(self, deployment: Deployment, build: str) -> str | None:
        try:
            answer = self._azure.hosts.send("GET", f"{deployment.api_url}/health", audience=None)
        except OperationFailed as error:
            return str(error)
        with suppress(ValueError, KeyError, TypeError):
            if not answer.ok:
                return str(json.loads(answer.text)["detail"])
            is_new = AppHealth.model_validate_json(answer.content).build == build
            return None if is_new else "It still runs the package before this one."
        return f"Its health route answers {answer.status_code}."


def _cause_in(error: str) -> Reason:
    return root_cause(error) or azure_reason("DeploymentFailed", error or "Azure gave no cause.")


def _pause_since(began: float) -> None:
    """Briefly at first, and then up to five seconds."""
    time.sleep(min(0.3 + (time.monotonic() - began) / 10, 5))
