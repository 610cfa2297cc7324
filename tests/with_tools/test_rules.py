import json
import subprocess

from tests.harness.commands import ROOT
from tests.operations.test_monitoring import QUERIES


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    as_rules = {"groups": [{"name": "panels", "rules": [{"record": "panel", "expr": query} for query in QUERIES]}]}
    (tmp_path / "panels.yaml").write_text(json.dumps(as_rules))
    subprocess.run(
        ["promtool", "check", "rules", ROOT / "charts/sda/monitoring/alerts.yaml", tmp_path / "panels.yaml"], check=True
    )
