"""Signing in at a real OpenID provider (npm `oidc-provider`) on loopback."""

import subprocess

import pytest
from playwright.async_api import expect

from agora_workbench.auth import create_oidc_auth_config
from tests.activity.pages import run
from tests.base.small_server import SmallServer
from tests.support.services import free_port, npm_install

pytestmark = [pytest.mark.anyio, pytest.mark.integration, pytest.mark.slow]

# The provider's own login form loads fonts from the web, so `ann` is signed in without one.
PROVIDER = """
import Provider from "oidc-provider";
const [port, page] = process.argv.slice(1);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{client_id: "page", token_endpoint_auth_method: "none", redirect_uris: [page]}],
  clientBasedCORS: (ctx, origin) => page.startsWith(`${origin}/`),
  renderError: (ctx, out) => { ctx.body = out; },
  features: {
    devInteractions: {enabled: false},
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (ctx, audience) => ({scope: "run", audience, accessTokenFormat: "jwt"}),
    },
  },
});
provider.use(async (ctx, next) => {
  if (!ctx.path.startsWith("/interaction/")) return next();
  const grant = new provider.Grant({accountId: "ann", clientId: "page"});
  grant.addOIDCScope("openid");
  grant.addResourceScope("api://bench", "run");
  const result = {login: {accountId: "ann"}, consent: {grantId: await grant.save()}};
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
});
provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));
"""


async def test_a_viewer_signs_in_at_the_provider_and_returns_to_their_view(page, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTIVITY_UI_CLIENT_ID", "page")
    folder, port = npm_install("oidc-provider-9", "oidc-provider@9"), free_port()
    auth_config = create_oidc_auth_config(f"http://127.0.0.1:{port}", "api://bench", required_scopes=["run"])
    server = SmallServer(tmp_path, auth_config)
    async with server.serving() as url:
        for owner in ("ann", "bo"):
            server.activity_publisher.publish_nowait(run(f"By {owner}", owner=owner))
        command = ["node", "--input-type=module", "--eval", PROVIDER, str(port), f"{url}/ui/"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as provider:
            try:
                assert "listening\n" in provider.stdout
                await page.goto(f"{url}/ui/?code=forged&state=forged")
                await expect(page.get_by_role("alert")).to_contain_text("did not begin on this page")

                await page.goto(f"{url}/ui#q=by")
                await page.get_by_role("button", name="Continue with your organisation").click()
                await expect(page.locator(".entry h2")).to_have_text(["By ann"])
                assert page.url == f"{url}/ui/#q=by"
            finally:
                provider.kill()
