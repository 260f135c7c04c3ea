"""A certified OpenID provider, npm's oidc-provider, on loopback."""

import secrets
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.npm import npm_program

AUDIENCE = "urn:skillyard"
REDIRECT = "http://127.0.0.1/signed-in"


def new_key():
    return RSAKey.generate_key(auto_kid=True)


class OpenIdProvider:
    def __init__(self, url):
        self.url = url
        self.key = new_key()
        self.publish(self.key)

    def settings(self, **more):
        return {"issuer": self.url, "audience": AUDIENCE, **more}

    def publish(self, *keys):
        """It signs with the first. With none, it answers 503."""
        with self._browser() as browser:
            browser.put("/keys", json={"keys": [key.as_dict(private=True) for key in keys]}).raise_for_status()

    @property
    def fetches(self):
        with self._browser() as browser:
            return browser.get("/fetches").json()

    def sign_in(self, login, scope="use", audience=AUDIENCE):
        """The access token that an app gets by the authorization code flow."""
        verifier, app = secrets.token_urlsafe(48), {"client_id": "app", "redirect_uri": REDIRECT}
        challenge = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        asked = app | challenge | {"response_type": "code", "scope": scope, "resource": audience}
        code = self.consent(httpx.URL(f"{self.url}/auth", params=asked), login)["code"]
        with self._browser() as browser:
            grant = app | {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
            return browser.post("/token", data=grant).raise_for_status().json()["access_token"]

    def consent(self, link, login):
        """Fills in the provider's two forms, and returns the query that the browser is sent back with."""
        with self._browser() as browser:
            page = browser.get(link).next_request.url
            for form in {"prompt": "login", "login": login, "password": "any"}, {"prompt": "consent"}:
                assert page.path.startswith("/interaction/"), page
                page = browser.send(browser.post(page, data=form).next_request).next_request.url
        return dict(page.params)

    def token(self, subject, *, key=None, alg="RS256", **claims):
        """One that the provider would not issue by itself. A claim of None is left out."""
        key = key or self.key
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 3600} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": alg, "kid": key.kid}, given, key, algorithms=[alg])

    def _browser(self):
        return httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=30)


@contextmanager
def openid_provider():
    node, program = npm_program("oidc-provider", "9.13.3")
    library = Path(program).parents[1] / "lib/index.js"
    command = [node, Path(__file__).with_name("openid_provider.mjs"), library.as_uri()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield OpenIdProvider(process.stdout.readline().strip())
        finally:
            process.kill()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
