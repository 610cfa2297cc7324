"""The installer's quickstart and how-tos, against an API server. It runs no pod, so Helm waits for none."""

import pytest
import yaml

from sda.output_file import write_private
from tests.harness.commands import ROOT
from tests.harness.manual import blocks, following

WITH_VALUES = [
    *(f"installer/{name}.md" for name in ("inbox", "scaling", "two-nodes")),
    *(f"operator/{name}.md" for name in ("notifications", "partners", "storages")),
]
THE_SITES_OWN = (
    *("sda-logins/owner-database", "sda-logins/owner-broker", "sda-central/url"),
    *("sda-sftp/directory-password", "internal-ca/ca.crt"),
)


async def test_installing_and_upgrading(helm, kubectl, tmp_path):
    (tmp_path / "charts").symlink_to(ROOT / "charts")
    kubectl("create", "namespace", "manual").check_returncode()
    environment = {"PATH": str(helm.tools), "HOME": str(helm.home)}
    names = {" --wait": " --no-hooks", "--values": "--namespace manual --values"}

    with following("installing.md", tmp_path, environment, names) as reader:
        reader.leave_out("1. Build the image", "5. Check the node")  # `make test-image` does the like
        await reader.run("2. Write your values")
        missing = await reader.run("3. Make the Secrets", worst_status=1)
        assert sorted(missing.partition("again:")[2].split()) == sorted(f"secrets/{each}" for each in THE_SITES_OWN)
        for each in THE_SITES_OWN:
            write_private(tmp_path / "secrets" / each, "a value")
        await reader.run("3. Make the Secrets")
        assert "STATUS: deployed" in await reader.run("4. Install")

    with following("installer/upgrading.md", tmp_path, environment, names) as reader:
        assert "REVISION: 2" in await reader.run("Upgrade to a new release")


@pytest.mark.parametrize("page", WITH_VALUES)
def test_the_values_of_each_how_to_change_what_is_installed(helm, page):
    assert blocks(page, "yaml")
    for block in blocks(page, "yaml"):
        without_sftp = {"sftp": {"enabled": False}}
        assert helm.render("posix", without_sftp | yaml.safe_load(block)) != helm.render("posix", without_sftp)
