"""The dashboard in a browser, as an uploader who has only a password."""

import asyncssh
import pytest
from playwright.async_api import expect

from tests.harness.account import PASSWORD, Account
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, key_pair
from tests.harness.waiting import eventually
from tests.with_tools.browser import browsing, photograph
from tests.with_tools.test_dashboard import HOSTILE, SHOWN


@pytest.fixture
def account(posix, user, tmp_path):
    return Account(posix, user, tmp_path)


async def log_in(page, user, password=PASSWORD):
    await page.get_by_label("Central EGA user name").fill(user)
    await page.get_by_label("Password").fill(password)
    await page.get_by_role("button", name="Log in with your password").click()


@pytest.fixture
async def page(account):
    async with browsing(account.url) as page:
        await page.goto("/")
        await log_in(page, account.user)
        yield page


async def test_one_page_has_all_that_an_uploader_needs(posix, account, user):
    async with posix.changed("inbox", SDA_SFTP_QUOTA_GB="500"), browsing(account.url) as page:
        await eventually(lambda: posix.database.fetchval("SELECT quota_bytes FROM inbox_access"))
        await page.goto("/")
        await log_in(page, user, "wrong")
        await expect(page.locator("main .alert")).to_have_text("The user name or the password is wrong.")
        await photograph(page, "login")
        await log_in(page, user)

        fingerprint = asyncssh.read_private_key(posix.node.path / "sftp_host_key").get_fingerprint()
        key = (posix.node.path / "archive.pub").read_text().splitlines()[1]
        for text in (
            key,
            fingerprint,
            f"sftp -P {posix.node.env['SDA_SFTP_PORT']} {user}@127.0.0.1",
            "quota of 500 GB",
        ):
            await expect(page.locator("main")).to_contain_text(text)

        async with page.expect_download() as download:
            await page.get_by_role("button", name="Download s3cmd.conf").click()
        await (await download.value).save_as(account.home / "s3cmd.conf")
        account.save("a.c4gh", posix.new_upload(user).content)
        assert (await account.shell(f"s3cmd -c s3cmd.conf put a.c4gh s3://{user.replace('@', '_')}/"))[0] == 0

        await page.get_by_label("Name", exact=True).fill("laptop")
        await page.get_by_role("button", name="Make a token").click()
        variables = {"SDA_API_URL": account.url, "SDA_API_TOKEN": await page.locator("#new-token").inner_text()}
        await photograph(page, "upload")
        assert (await account.sda("jobs", "list", **variables)).status == 0
        await page.get_by_role("row", name="laptop").get_by_role("button", name="Revoke").click()
        await expect(page.get_by_role("row", name="laptop")).to_have_count(0)
        assert "revoked" in (await account.sda("jobs", "list", **variables)).err

        await page.set_viewport_size({"width": 375, "height": 700})
        await photograph(page, "phone-upload")
        assert await page.locator("html, section").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


async def test_each_file_shows_its_status_and_a_job_can_be_searched(posix, account, page, user):
    await (await posix.upload(user, "run/ready.c4gh")).ready()
    for name in ("run/good.c4gh", "run/mismatch.c4gh", HOSTILE):
        await posix.announced(user, name)
    for name in ("run/wrong-key.c4gh", "run/again.c4gh"):
        await Upload(posix, user, name, encrypt(b"text", key_pair()[1])).announced()
    await posix.announced(user, "run/again.c4gh")
    s3 = await account.boto()
    await s3.part(await s3.begin("run/half.c4gh"), 1, posix.new_upload(user).content)
    await account.log_in()
    listed = f"filepath,sha256\nrun/ready.c4gh,\nrun/good.c4gh,\nrun/mismatch.c4gh,{'0' * 64}\n"
    job = (await account.sda("submit", "--list", "-", stdin=listed.encode())).out.strip()

    await page.goto(f"/jobs/{job}")
    await expect(page.locator(".summary")).to_have_text(
        "Not finished. Files that wait to be submitted at Central EGA: 1."
    )
    await photograph(page, "own-job")
    await page.get_by_label("Part of a path").fill("MISMATCH")
    await page.keyboard.press("Enter")
    await expect(page.locator("td .badge")).to_have_text(["refused"])

    await page.get_by_role("link", name="Files", exact=True).click()
    statuses = {"ready.c4gh": ["ready"], "good.c4gh": ["uploaded"], SHOWN: ["uploaded"], "half.c4gh": ["unfinished"]}
    statuses |= {"mismatch.c4gh": ["refused"], "wrong-key.c4gh": ["refused"], "again.c4gh": ["uploaded", "replaced"]}
    for name, badges in statuses.items():
        await expect(page.get_by_role("row", name=name).locator(".badge")).to_have_text(badges)
    await photograph(page, "own-files")
    await page.get_by_role("link", name="mismatch.c4gh").click()
    await expect(page.locator(".summary")).to_contain_text("Whose turn: yours")
    await photograph(page, "own-file")


async def test_logging_out_from_a_page_of_an_earlier_session_ends_at_the_login(page, account):
    await expect(page.locator("h2").first).to_have_text("Your inbox")
    await page.context.request.post("/login", form={"username": account.user, "password": PASSWORD})
    await page.get_by_role("button", name="Log out").click()
    await expect(page.locator("h2")).to_have_text("Log in")
    await page.goto("/files")
    await expect(page.locator("h2")).to_have_text("Log in")
