"""An operator does Central EGA's part in a browser."""

from playwright.async_api import expect

from tests.with_tools.browser import as_an_operator, photograph


async def test_every_page_of_a_new_node_says_that_it_is_empty(standalone):
    async with as_an_operator(standalone) as page:
        await expect(page.locator("#health")).to_have_text("The node is well.")
        await photograph(page, "empty-overview")
        for name, words in {
            "Stuck": "Nothing is stuck",
            "Files": "No file matches",
            "Inbox": "Nothing matches",
            "Users": "No user matches",
            "Datasets": "There are none",
            "Dead letters": "There are none",
            "Report": "Nothing was uploaded",
        }.items():
            await page.locator("header").get_by_role("link", name=name).click()
            await expect(page.locator("main")).to_contain_text(words)
            await photograph(page, f"empty-{name.lower().replace(' ', '-')}")


async def test_uploads_become_a_released_dataset(standalone, user):
    first, second = uploads = [await standalone.upload(user, name) for name in ("a.c4gh", "b.c4gh")]

    async def all_are(state):
        return [await upload.in_state(state) for upload in uploads]

    async def act(action, confirmation):
        await page.goto(f"/files?user={user}")
        await page.get_by_role("button", name=action).click()
        await expect(page.locator("h2")).to_have_text(f"{confirmation}?")

    async with as_an_operator(standalone) as page:
        await all_are("uploaded")
        await act("Ingest…", "Ingest 2 files")
        await page.locator("main button").click()

        row, _ = await all_are("verified")
        await page.goto(f"/files/{row['id']}")
        await page.get_by_label("Accession ID").fill("10.1234/file-1")
        await photograph(page, "standalone-file")
        await page.get_by_role("button", name="Give it the ID").click()
        assert (await first.in_state("ready"))["accession_id"] == "10.1234/file-1"
        await act("Give IDs…", "Give IDs to 1 file")
        await page.locator("main button").click()
        assert (await second.in_state("ready"))["accession_id"].startswith("File-")

        await act("Make a dataset…", "Make a dataset of 2 files")
        await page.get_by_label("The dataset's ID").fill("10.1234/set-1")
        await page.locator("main button").click()
        await page.get_by_role("link", name="Go on").click()
        await page.get_by_text("Release…").click()
        await page.get_by_role("button", name="Release this dataset").click()
        await expect(page.locator("h2")).to_contain_text("released")
        await page.goto("/datasets")
        await page.get_by_role("link", name="10.1234/set-1").click()
        await expect(page.locator("table")).to_contain_text("10.1234/file-1")
        await photograph(page, "standalone-dataset")
