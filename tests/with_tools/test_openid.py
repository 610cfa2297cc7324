"""Logging in at a real OpenID provider."""

import re
import time

import aiohttp
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey
from playwright.async_api import expect

from sda_common.s3.access import S3Access
from tests.harness.account import Account
from tests.harness.provider import OTHER_CLIENT, PASSWORD, provider_for
from tests.inbox.test_s3 import refused
from tests.with_tools.browser import browsing


@pytest.fixture(scope="module")
async def provider(posix):
    async with provider_for(posix) as provider:
        yield provider


@pytest.fixture
async def token(provider, user):
    await provider.add_user(user)
    return await provider.access_token(user)


@pytest.fixture
def decoded(provider, token):
    return jwt.decode(token, provider.key)


async def test_the_dashboard_takes_the_providers_word_and_only_in_the_browser_that_asked(
    posix, provider, decoded, user
):
    async with browsing(posix.node.env["SDA_API_URL"], provider.url) as page:
        await page.context.request.post(f"{provider.url}/api/auth/", data={"username": user, "password": PASSWORD})

        async def providers_answer():
            await page.goto("/jobs")
            async with page.expect_request(f"{provider.issuer}/auth?*") as asked:
                await page.get_by_role("link", name="Log in with Life Science Login").click()
            await page.wait_for_url(f"{provider.url}/**")
            confirmed = await page.context.request.get(f"{(await asked.value).url}&g_continue", max_redirects=0)
            return confirmed.headers["location"]

        of_another_browser, answer = await providers_answer(), await providers_answer()
        await page.goto(of_another_browser)
        await expect(page.locator("main .alert")).to_contain_text("was not completed")
        await page.goto(answer)  # whose flow the failure has ended
        await expect(page.locator("main .alert")).to_contain_text("was not completed")

        await page.goto(await providers_answer())
        assert await page.locator("h2").inner_text() == "Jobs"
        await expect(page.locator("header")).to_contain_text(f"{decoded.claims['sub']} · submitter")


async def test_sda_login_by_the_device_flow_leads_to_an_upload(posix, provider, decoded, user, tmp_path):
    account = Account(posix, user, tmp_path)
    account.save("reads", b"ACGT")
    command = await account.start(f"sda login {account.url}; sda upload reads")
    await provider.confirm(user, re.search(r"Open (\S+)", (await command.stdout.readline()).decode())[1])
    output, _ = await command.communicate()
    assert (command.returncode, f"Logged in as {decoded.claims['sub']}" in output.decode()) == (0, True), output
    await posix.central.expect(decoded.claims["sub"], "reads.c4gh", "files.inbox")


async def test_only_a_current_access_token_for_this_node_logs_in_or_opens_the_inbox(
    posix, provider, token, decoded, user, tmp_path
):
    """The S3 settings are those that `sda-cli login` writes."""
    name, account = decoded.claims["sub"], Account(posix, user, tmp_path)

    async def inbox_with(token):
        url = posix.node.env["SDA_S3_INBOX_URL"]
        return await account.boto(S3Access(url=url, bucket=name, secret_key=name, session_token=token, expires_at=0))

    async def login_with(token):
        async with aiohttp.request(
            "POST", f"{account.url}/api/login", json={"access_token": token, "name": "a"}
        ) as answer:
            return answer.status

    def changed(key=provider.key, **claims):
        return jwt.encode(decoded.header, decoded.claims | claims, key)

    for wrong, code in [
        (changed(exp=int(time.time()) - 100), "ExpiredToken"),
        (changed(iss="https://elsewhere.example"), "InvalidToken"),
        (changed(sub="../x"), "InvalidToken"),
        (changed(RSAKey.generate_key()), "InvalidToken"),
        (await provider.access_token(user, OTHER_CLIENT), "InvalidToken"),
        ("no token", "InvalidToken"),
    ]:
        assert await login_with(wrong) == 401
        with refused(code):
            await (await inbox_with(wrong)).keys()
    assert await login_with(changed()) == 201
    await (await inbox_with(token)).put_object(Key="a", Body=posix.new_upload(name).content)
    await posix.central.expect(name, "a", "files.inbox")
