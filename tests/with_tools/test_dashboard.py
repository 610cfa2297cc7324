"""The operators' pages, in a browser."""

from playwright.async_api import expect

from tests.collector.sources import arrives_at_ready, configured, delivery
from tests.harness.journey import Upload
from tests.harness.uploads import checksums, encrypt, key_pair
from tests.with_tools.browser import photograph

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'\x1b[31m\u202e.c4gh"
SHOWN = r"""<img src=x onerror=alert(1)><script>alert(2)</script>"'\x1b[31m\u202e.c4gh"""


async def test_the_overview_follows_the_node_without_a_reload(posix, page):
    user, ready = "lab@example.org", page.locator(".stage.ready strong")
    before = int(await ready.inner_text())
    for number in range(24):
        await (await posix.upload(user, f"cohort-a/sample-{number:02}.cram.c4gh", 2**21)).ready()
    for number in range(3):
        await posix.upload(user, f"cohort-c/sample-{number:02}.cram.c4gh")
    await (await Upload(posix, user, "notes.c4gh", encrypt(b"text", key_pair()[1])).put()).send("ingest")
    conflicting = await posix.upload(user, "cohort-a/joint-calls.vcf.gz.c4gh")
    await conflicting.verified()
    await conflicting.send("accession", decrypted_checksums=checksums(b"other"))
    await expect(ready).to_have_text(str(before + 24))

    async with posix.without("verify"), posix.endless_upload(user, "cohort-b/genome.bam.c4gh") as running:
        for number in range(2):
            await (small := await posix.upload(user, f"cohort-b/sample-{number:02}.cram.c4gh")).send("ingest")
            await small.in_state("archived")
        await running.send("ingest")
        await expect(page.locator(".job")).to_contain_text("left")
        await expect(page.locator(".step.down")).to_contain_text("no consumer")
        await expect(page.locator(".workers .down")).to_have_text("verify: not running")
        await expect(page.locator(".cause").last).to_contain_text("Start sda-verify")
        await photograph(page, "overview")
        assert float(await page.locator("progress").get_attribute("value")) > 0
        assert await page.locator(".chart rect[height='100.0']").count() in (1, 2)


async def test_light_and_dark_differ(page):
    colours = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        colours.add(await page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    assert len(colours) == 2


async def test_a_hostile_name_is_text_on_every_page_and_the_buttons_work(posix, page, user):
    upload = await posix.announced(user, HOSTILE)
    await upload.verified()
    await upload.send("accession", decrypted_checksums=checksums(b"other"))
    for path in ("/", "/stuck"):
        await page.goto(path)
        await expect(page.locator("main")).to_contain_text(SHOWN)
    await page.goto("/dead-letters")
    await expect(page.locator("main")).to_contain_text("<script>alert(2)</script>")
    await photograph(page, "dead-letters")

    await page.get_by_label("Search").fill("<script>alert(2)")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Part of a path")).to_have_value("<script>alert(2)")
    await photograph(page, "files")
    await page.get_by_role("link", name=SHOWN).click()
    await expect(page.locator(".cause")).to_contain_text("accession_conflict")
    await photograph(page, "file")

    await page.get_by_role("button", name="Retry").click()
    await upload.expect("verified", count=2)
    await expect(page.locator("table")).to_contain_text("token local")
    await page.get_by_text("Cancel…").click()
    await page.get_by_role("button", name="Cancel this file").click()
    await expect(page.locator("h2 .badge")).to_have_text("cancelled")


async def test_logging_out_ends_the_session_and_a_login_leads_to_the_page_that_was_wanted(posix, page):
    await page.get_by_role("button", name="Log out").click()
    assert "default-src 'none'" in (await page.goto("/files")).headers["content-security-policy"]
    await page.get_by_label("Token").fill("wrong")
    await page.get_by_role("button", name="Log in", exact=True).click()
    await expect(page.locator("main .alert")).to_contain_text("has been revoked")
    await page.get_by_label("Token").fill((posix.node.path / "token").read_text())
    await page.get_by_role("button", name="Log in", exact=True).click()
    await expect(page.locator("h2")).to_have_text("Files")


async def test_a_page_says_that_it_is_stale_while_the_api_hangs(posix, page):
    await expect(page.locator(".pipeline")).to_be_visible()
    with posix.frozen("api"):
        await expect(page.locator("#stale")).to_be_visible()
    await expect(page.locator("#stale")).to_be_hidden()


async def test_the_pages_fit_a_phone(posix, page, user):
    file_id = (await (await posix.upload(user, "cohort-a/sample-01.cram.c4gh")).ready())["id"]
    await page.set_viewport_size({"width": 375, "height": 700})
    paths = {name: f"/{name}" for name in ("stuck", "files", "inbox", "users", "actions", "report")}
    for name, path in (paths | {"overview": "/", "file": f"/files/{file_id}", "user": f"/users/{user}"}).items():
        await page.goto(path)
        await photograph(page, f"phone-{name}")
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert await page.locator("html, section").evaluate_all(overflowing) == 0, path


async def test_datasets_damage_jobs_and_sources_are_shown(posix, page, user, dataset, tmp_path):
    mapped = delivery(posix, user, tmp_path, "run 1/a.c4gh")
    (tmp_path / HOSTILE).parent.mkdir()
    (tmp_path / HOSTILE).write_text("plain text")
    async with configured(posix, **{"core-facility": {"user": user, "url": tmp_path.as_uri(), "every": "1h"}}):
        await arrives_at_ready(mapped)
        await posix.central.order("mapping", dataset, [mapped])
        await posix.central.order("release", dataset)
        await mapped.until_event("inbox copy removed")
        for name in ("archive", "backup"):
            posix.storage(name).delete(await mapped.body_key(name))
        await posix.sda("fixity", "check", mapped.key)

        await expect(page.locator(".stage.failed", has_text="unreadable")).to_contain_text("1")
        await expect(page.get_by_role("row", name="core-facility")).to_contain_text("failing")
        await photograph(page, "overview-with-damage")
        await page.get_by_role("row", name="core-facility").get_by_role("link").click()
        await expect(page.get_by_role("row", name="run 1/a.c4gh")).to_contain_text(mapped.accession_id)
        await expect(page.get_by_role("row", name=SHOWN)).to_contain_text("not a Crypt4GH file")
        await photograph(page, "job")

    await page.get_by_role("link", name="Archive", exact=True).click()
    await expect(page.get_by_role("row", name=mapped.accession_id).locator(".missing")).to_have_count(2)
    await photograph(page, "archive")
    await page.get_by_role("link", name="Datasets").click()
    await page.get_by_role("link", name=dataset).click()
    await expect(page.locator("h2")).to_contain_text("released")
    await expect(page.locator("table")).to_contain_text(mapped.accession_id)
    await photograph(page, "dataset")
