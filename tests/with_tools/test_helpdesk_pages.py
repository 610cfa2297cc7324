"""The pages for an operator's everyday work, in a browser."""

import csv

from playwright.async_api import expect

from tests.harness.journey import Upload
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually
from tests.with_tools.browser import photograph


async def search(page, text):
    await page.get_by_label("Search").fill(text)
    await page.keyboard.press("Enter")


async def rejected(rig, user, *names):
    uploads = [await Upload(rig, user, name, b"plain").announced() for name in names]
    for upload in uploads:
        await upload.send("ingest")
        await upload.expect("error")
    return uploads


async def test_part_of_an_address_in_capitals_leads_to_a_user_and_their_inbox_can_be_cleared(posix, page, user):
    await (await posix.announced(user, "cohort/kept.c4gh")).ready()
    waiting = await posix.announced(user, "cohort/waiting.c4gh")
    await rejected(posix, user, "notes.txt")
    await posix.upload(user, "cohort/half.c4gh.part")
    is_listed = "SELECT FROM unannounced_uploads WHERE username = $1 AND kind = 'temporary'"
    await eventually(lambda: posix.database.fetch(is_listed, user))

    await search(page, user[:8].upper())
    await photograph(page, "search")
    await page.get_by_role("link", name=user, exact=True).click()
    await expect(page.locator(".stage.ready strong")).to_have_text("1")
    await expect(page.locator("table").first.locator(".badge")).to_have_text(
        ["temporary", "kept", "waiting", "rejected"]
    )
    await photograph(page, "user")

    await page.get_by_role("link", name="All that is in their inbox").click()
    await photograph(page, "inbox")
    await page.get_by_role("link", name="Remove all that the filter finds").click()
    await photograph(page, "inbox-removal")
    await page.get_by_role("button", name="Remove 3 uploads").dblclick()
    await expect(page.locator("h2")).to_contain_text("Removed")
    await waiting.expect("inbox", operation="remove")
    await eventually(lambda: [each.key for each in posix.inbox.scan(user).entries] == [f"{user}/cohort/kept.c4gh"])

    await page.get_by_role("link", name="Actions").click()
    await expect(page.get_by_role("row", name=user)).to_have_count(3)
    await photograph(page, "actions")
    await page.get_by_role("link", name="Users").click()
    await expect(page.get_by_role("row", name=user)).to_be_visible()
    await photograph(page, "users")


async def test_ticked_or_found_files_are_counted_first_and_a_double_click_acts_once(posix, page, user):
    uploads = await rejected(posix, user, "a", "b", "c")
    await page.goto(f"/files?user={user}")
    for name in ("a", "c"):
        await page.get_by_label(f"Tick {name}", exact=True).check()
    await page.get_by_role("button", name="Retry…").click()
    await photograph(page, "selection")
    await page.get_by_role("button", name="Retry 2 files").dblclick()
    await expect(page.locator("h2")).to_have_text("Done for 2 of 2 files.")
    await photograph(page, "answer")
    for upload in (uploads[0], uploads[2]):
        await upload.expect("error", count=2)
    assert [(await each.events()).count("retry") for each in uploads] == [1, 0, 1]

    await page.get_by_role("link", name="Go on").click()
    await page.get_by_role("button", name="Cancel…").click()
    await page.get_by_role("button", name="Cancel 3 files").click()
    await page.get_by_role("link", name="Go on").click()
    await expect(page.locator("table .badge")).to_have_text(["cancelled"] * 3)


async def test_a_dead_letter_tells_who_discarded_it_and_files_are_cancelled_by_their_cause(posix, page, user):
    uploads = [await posix.announced(user, name) for name in ("a", "b")]
    for upload in uploads:
        await upload.verified()
        await upload.send("accession", decrypted_checksums=checksums(b"other"))
    [letter] = await eventually(lambda: uploads[0].tasks("accession", "dead"))
    await eventually(lambda: uploads[1].tasks("accession", "dead"))

    await page.goto(f"/dead-letters/{letter['id']}")
    await expect(page.locator("pre")).to_contain_text(checksums(b"other")[1]["value"])
    await page.get_by_role("button", name="Discard").dblclick()
    await expect(page.get_by_role("row", name="discarded")).to_contain_text("token local")
    await photograph(page, "dead-letter")

    await page.get_by_role("link", name="Stuck").click()
    await photograph(page, "stuck")
    await page.locator(".cause", has_text=user).get_by_role("link", name="Cancel all").click()
    await expect(page.locator("table")).to_contain_text(uploads[1].key)
    await page.locator("button.danger").click()
    await uploads[1].in_state("cancelled")


async def test_the_report_is_plotted_and_can_be_saved(posix, page, user):
    await (upload := await posix.announced(user, "good", 2**20)).ready()
    await rejected(posix, user, "bad")
    await page.get_by_role("link", name="Report").click()
    await page.get_by_label("By", exact=True).select_option("user")
    await page.get_by_role("button", name="Show").click()
    await expect(page.get_by_role("img", name=f"Bytes of {user}").locator("rect")).to_have_count(3)
    await expect(page.get_by_role("row", name="not_crypt4gh")).to_be_visible()
    await photograph(page, "report")

    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download CSV").click()
    text = (await (await download.value).path()).read_text("utf-8-sig")
    [row] = [row for row in csv.DictReader(text.splitlines()) if user in row["user"]]
    assert (row["ready_bytes"], row["rejected_not_crypt4gh"]) == (str(len(upload.content)), "1")
