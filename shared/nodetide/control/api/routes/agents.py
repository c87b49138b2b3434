"""Routes for the agent on a VM."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from nodetide.control.api.access import Bearer, TheContext
from nodetide.control.triggers.agents import AgentCall, check_set_token, instance_slot_for
from nodetide.model.api.views import Claim, Enrolment, InstanceSlot, Report, Verdict

router = APIRouter(prefix="/agents/{cluster}", tags=["for agents"])


def _with_token(token: Bearer, context: TheContext, cluster: str, node: str, vm: str) -> AgentCall:
    call = AgentCall(context, cluster, node, vm)
    call.check_token(token)
    return call


def _with_credential(credential: Bearer, context: TheContext, cluster: str, node: str, vm: str) -> AgentCall:
    call = AgentCall(context, cluster, node, vm)
    call.check_credential(credential)
    return call


@router.post("/{node}/{vm}/enrol")
def enrol(call: Annotated[AgentCall, Depends(_with_token)], enrolment: Enrolment) -> Verdict:
    return call.enrol(enrolment)


@router.post("/{node}/{vm}/briefing", response_model=None)
def briefing(call: Annotated[AgentCall, Depends(_with_credential)]) -> Response:
    return Response(call.bootstrap_config(), media_type="application/json")


@router.post("/{node}/{vm}/report")
def report(call: Annotated[AgentCall, Depends(_with_credential)], report: Report) -> Verdict:
    return call.report(report)


def _with_set_token(token: Bearer, context: TheContext, cluster: str, scale_set: str) -> None:
    check_set_token(context, cluster, scale_set, token)


@router.post("/sets/{scale_set}/claim", dependencies=[Depends(_with_set_token)])
def claim(context: TheContext, cluster: str, scale_set: str, claim: Claim) -> InstanceSlot:
    return instance_slot_for(context, cluster, scale_set, claim)
