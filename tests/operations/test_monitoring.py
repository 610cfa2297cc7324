import json
import re

import yaml

from sda_common.pipeline import DAEMONS
from tests.collector.sources import configured
from tests.harness.commands import ROOT
from tests.harness.waiting import eventually
from tests.notify.test_notify import subscribed

RULES = yaml.safe_load((ROOT / "charts/sda/monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "charts/sda/monitoring/grafana.json").read_text())["panels"]
QUERIES = [rule["expr"] for rule in RULES] + [target["expr"] for panel in PANELS for target in panel["targets"]]


def test_each_alert_has_its_section_in_the_runbook():
    headings = re.findall("^## (.*)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    sections = {f"docs/runbook.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    assert {rule["annotations"]["runbook"] for rule in RULES} <= sections


async def test_every_metric_and_label_that_is_queried_is_exported(posix, user, tmp_path):
    await (await posix.upload(user, "private-name")).ready()
    hook = {"webhook": "http://127.0.0.1/", "secret_file": str(tmp_path / "secret"), "user": "nobody at all"}
    async with subscribed(posix, tmp_path, {"quiet": hook}), configured(posix, invalid={}):
        await eventually(lambda: posix.metric("janitor", "sda_source_failed_runs", source="invalid"))
        await eventually(lambda: posix.metric("janitor", "sda_files", state="ready"))
        exported = "".join([(await posix.get(daemon, "/metrics"))[1] for daemon in DAEMONS])

    for query in QUERIES:
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        grouped = [] if "label_replace" in query else grouped  # promtool has a test of that one
        for metric, matchers in re.findall(r"(sda_\w+)({.*?})?", query):
            samples = "".join(re.findall(rf"^{metric}[{{ ].*", exported, re.MULTILINE))
            assert samples, metric
            assert all(f'{label}="' in samples for label in grouped + re.findall(r"(\w+)[=!]", matchers)), query
    assert user not in exported
    assert "private-name" not in exported
