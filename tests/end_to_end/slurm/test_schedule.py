"""Real Slurm, with a pool whose schedule is in force for three minutes."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from nodetide.local.provision.slurm import OLDEST_SUITE, USUAL_SUITE
from tests.support.clusters import pool
from tests.support.slurm_site import slurm_site
from tests.support.stack import eventually

pytestmark = pytest.mark.long


@pytest.mark.parametrize("suite", [OLDEST_SUITE, USUAL_SUITE])
def test_its_nodes_stay_while_it_lasts_and_go_when_they_have_idled_after_it(suite):
    start = datetime.now(UTC).replace(second=0)
    schedule = [{"cron": f"{start.minute} {start.hour} * * *", "for": "3m", "min": 2}]
    with slurm_site({"cpu": pool(max=3, idle_timeout="31s", schedule=schedule)}, suite=suite) as site:
        eventually(lambda: site.stack.states("lab") == {"lab-cpu-1": "ready", "lab-cpu-2": "ready"})
        vms = site.vms("lab-cpu-1")
        job = site.submit("cpu", "until test -e evening; do sleep 1; done", "--nodelist=lab-cpu-2")
        time.sleep((start + timedelta(seconds=170) - datetime.now(UTC)).total_seconds())
        assert site.vms("lab-cpu-1") == vms
        eventually(lambda: not site.vms("lab-cpu-1"))
        assert (site.stack.states("lab")["lab-cpu-2"], site.job(job)) == ("ready", "RUNNING")
        (site.slurm.folder / "evening").touch()
        eventually(lambda: not site.vms("lab-cpu-2"), patience=150)
