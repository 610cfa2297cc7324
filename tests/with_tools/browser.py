"""Headless Chromium. With SCREENSHOTS set to a folder, the pages are also saved there."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@asynccontextmanager
async def browsing(base, *other_sites):
    """A dialog, a breach of the content policy or a request to any other site fails the test."""
    chromium, trouble = shutil.which("chromium"), []
    assert chromium, "install Chromium"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(base_url=base, viewport={"width": 1280, "height": 800})
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: "Content Security" in message.text and trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith((base, *other_sites)) or trouble.append(request.url))
        yield page
        await browser.close()
    assert trouble == []


@asynccontextmanager
async def as_an_operator(rig):
    async with browsing(rig.node.env["SDA_API_URL"]) as page:
        await page.goto("/")
        await page.get_by_label("Token").fill((rig.node.path / "token").read_text())
        await page.get_by_role("button", name="Log in", exact=True).click()
        await expect(page.locator(".pipeline")).to_be_visible()
        yield page


async def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        for scheme in ("dark", "light"):
            await page.emulate_media(color_scheme=scheme)
            await page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True)
