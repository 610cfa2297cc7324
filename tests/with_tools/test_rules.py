import json
import subprocess

from tests.harness.commands import ROOT
from tests.operations.test_monitoring import QUERIES, RULES


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    as_rules = {"groups": [{"name": "panels", "rules": [{"record": "panel", "expr": query} for query in QUERIES]}]}
    (tmp_path / "panels.yaml").write_text(json.dumps(as_rules))
    subprocess.run(
        ["promtool", "check", "rules", ROOT / "charts/sda/monitoring/alerts.yaml", tmp_path / "panels.yaml"], check=True
    )


def test_a_daemon_is_called_gone_only_while_the_janitor_counts_workers(tmp_path):
    [rule] = [each for each in RULES if each["alert"] == "SdaDaemonGone"]

    def case(janitor, gone):
        series = {"ingest": "1 1 stale", "janitor": janitor}
        return {
            "interval": "1m",
            "input_series": [{"series": f'sda_workers{{daemon="{d}"}}', "values": v} for d, v in series.items()],
            "promql_expr_test": [{"expr": rule["expr"], "eval_time": "3m", "exp_samples": gone}],
        }

    cases = [case("1 1 1 1", [{"labels": '{daemon="ingest"}', "value": 1}]), case("1 1 stale", [])]
    (tmp_path / "cases.yaml").write_text(json.dumps({"tests": cases}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases.yaml"], check=True)
