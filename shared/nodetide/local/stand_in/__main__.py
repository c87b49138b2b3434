"""`python -m nodetide.local.stand_in FOLDER PORT process|isolated|instant`"""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import cast

import uvicorn
from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from nodetide.local.app_settings import SITE_SETTINGS
from nodetide.local.issuer import LocalIssuer
from nodetide.local.stand_in import retail_prices
from nodetide.local.stand_in.api import create_stand_in
from nodetide.local.stand_in.files import CloudFiles
from nodetide.local.stand_in.guests import SLURM_FOLDER, Boot, Guests
from nodetide.local.stand_in.hosts import OtherHosts
from nodetide.local.stand_in.management import Management
from nodetide.local.stand_in.own_network import bridge
from nodetide.sim.compute.cloud import CloudModel
from nodetide.sim.compute.vm import ModelVm

log = logging.getLogger("nodetide.stand_in")

_TICK_SECONDS = 0.05
_VMS_AT_FULL_PACE = 500


def build(folder: Path, port: int, boot: Boot, token: str) -> FastAPI:
    files, guests = CloudFiles(folder), Guests(boot, folder.with_name(SLURM_FOLDER))
    # VMs listen on fixed ports, so each stack has addresses of its own.
    network = os.environ["GUEST_NETWORK"] if bridge() else f"127.{port >> 8 or 1}.{port & 255}.0"
    model = CloudModel(time.time, files.vms(), network=network)
    model.groupings, model.sets.all = files.groupings(), files.sets()
    issuer = LocalIssuer(folder.parent, f"http://127.0.0.1:{port}/issuer")
    management = Management(model, files, issuer, token)
    hosts = OtherHosts(management, issuer, folder / "sites", json.loads(os.environ.get(SITE_SETTINGS, "{}")))

    def follow(vm: ModelVm) -> None:
        exists = vm.name in model.vms
        if exists and vm.runs_its_agent:
            guests.follow(vm, files.folder_of(vm))
        else:
            guests.power_off(vm.name)
        (files.save if exists else files.remove)(vm)

    async def keep_time() -> None:
        while True:
            # A tick looks at every VM, and must leave the cores to the product.
            await asyncio.sleep(_TICK_SECONDS * max(1, len(model.vms) / _VMS_AT_FULL_PACE))
            try:
                for name in guests.rebooting():
                    model.vms[name].redeploy_at = model.clock()
                model.tick()
                hosts.remove_deleted()
            except OSError:
                log.exception("A VM could not be started or stored.")

    @asynccontextmanager
    async def powered(_: FastAPI) -> AsyncIterator[None]:
        for vm in model.vms.values():
            follow(vm)
        clock = asyncio.create_task(keep_time())
        yield
        clock.cancel()
        hosts.stop()
        guests.power_off_all()

    model.on_change = follow
    model.sets.on_change = lambda found: (files.save_set if found.name in model.sets.all else files.remove_set)(found)
    guard = Middleware(BaseHTTPMiddleware, dispatch=management.guard)
    api = create_stand_in(model, files, token, lifespan=powered, middleware=[guard])
    api.add_api_route("/estate", management.stage, methods=["POST"])
    api.include_router(hosts.router)
    api.add_api_route("/issuer/.well-known/openid-configuration", issuer.configuration)
    api.add_api_route("/issuer/keys", issuer.keys)
    api.include_router(retail_prices.router)
    return api


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    api = build(Path(sys.argv[1]), int(sys.argv[2]), cast(Boot, sys.argv[3]), os.environ["NODETIDE_COMPUTE_TOKEN"])
    uvicorn.run(api, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
