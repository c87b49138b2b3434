"""What a route can ask for: the deployment, a cluster's records, and who is calling."""

from typing import Annotated

from fastapi import Depends, Path, Request

from nodetide.control.context import Context
from nodetide.control.engine.store import ClusterRecords
from nodetide.control.triggers.agents import Unauthorised
from nodetide.model.api.callers import Caller


async def plane_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def bearer_of(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthorised
    return token


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


TheContext = Annotated[Context, Depends(plane_of)]
Bearer = Annotated[str, Depends(bearer_of)]
TheCaller = Annotated[Caller, Depends(_caller)]
ClusterName = Annotated[str, Path(examples=["lab"])]


async def _records(context: TheContext, cluster: ClusterName) -> ClusterRecords:
    return ClusterRecords(context, cluster)


Records = Annotated[ClusterRecords, Depends(_records)]
