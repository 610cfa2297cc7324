"""A real API server judges the chart."""

import pytest

from charts.schema import CHART
from tests.with_tools.chart.helm import EXAMPLES


def admit(kubectl, objects):
    options = "--dry-run=server", "--warnings-as-errors", "--validate=strict", "--server-side"
    return kubectl("apply", *options, "--filename=-", objects=objects)


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_is_admitted_as_restricted_without_a_warning(helm, kubectl, example):
    release = helm.render(example)
    result = admit(kubectl, release)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) == len(release)


def test_a_pod_that_is_not_restricted_would_be_noticed(helm, kubectl):
    release = helm.render("posix")
    del release.pods["verify"]["containers"][0]["securityContext"]["capabilities"]
    result = admit(kubectl, [release.of_kind("Deployment")["verify"]])
    assert result.returncode
    assert "would violate PodSecurity" in result.stderr


def test_a_release_can_be_upgraded_to_other_values(helm, kubectl):
    for example in ("posix", "s3"):
        values = CHART / f"examples/{example}.yaml"
        result = helm.run("helm", "upgrade", "--install", "--no-hooks", "node", CHART, "--values", values)
        assert result.returncode == 0, result.stderr
    assert kubectl("get", "deployment", "node-api", "--output=jsonpath={.spec.replicas}").stdout == "2"
