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


def test_a_rule_fires_for_the_nodes_own_judgement_and_for_a_daemon_without_its_database(tmp_path):
    def case(name, series, value, labels, summary, runbook):
        fired = {"exp_labels": labels, "exp_annotations": {"summary": summary, "runbook": f"docs/runbook.md#{runbook}"}}
        return {
            "interval": "1m",
            "input_series": [{"series": series, "values": f"{value}x10"}],
            "alert_rule_test": [{"alertname": name, "eval_time": "9m", "exp_alerts": [fired]}],
        }

    cases = [
        case(
            "SdaDaemonGone",
            f'sda_alert{{name="SdaDaemonGone",level="{level}",subject="{daemon}"}}',
            1,
            {"subject": daemon, "daemon": daemon, "level": level, "severity": severity},
            f"No {daemon} is running",
            "a-daemon-is-down",
        )
        for daemon, level, severity in [("verify", "fault", "critical"), ("notify", "warning", "warning")]
    ]
    labels = {"subject": "database", "dependency": "database", "severity": "critical"}
    series, summary = 'sda_dependency_up{dependency="database"}', "A daemon cannot use the database"
    cases.append(case("SdaDependencyDown", series, 0, labels, summary, "a-daemon-is-not-ready"))
    rules = str(ROOT / "charts/sda/monitoring/alerts.yaml")
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [rules], "tests": cases}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases.yaml"], check=True)
