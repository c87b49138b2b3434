"""The real HTTP API over a `World`."""

import dataclasses

from fastapi.testclient import TestClient

from nodetide.adapters.issuer import OpenIdIssuer
from nodetide.control.api.app import PREFIX, create_api
from nodetide.local.issuer import AUDIENCE


class Api:
    def __init__(self, world, issuer):
        self.world, self.issuer = world, issuer
        self.app = create_api(dataclasses.replace(world.context, issuer=OpenIdIssuer(issuer.url, AUDIENCE)))
        self._admin = self.token("admin")
        self.client = TestClient(self.app, base_url=f"http://127.0.0.1{PREFIX}")

    def token(self, *roles, name="admin-a", seconds=600, **claims):
        return self.issuer.token(name, roles, seconds, **claims)

    def call(self, method, path, token="admin", headers=None, **options):
        token = self._admin if token == "admin" else token
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        return self.client.request(method, path, headers=headers, **options)

    def get(self, path, token="admin", **params):
        answer = self.call("GET", path, token, params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()
