import csv
import io

import pytest

from tests.harness.journey import Upload

ANN, FORMULA = "ann@example.org", "=HYPERLINK(1);@x"
# Each was uploaded on the last day of a month, and was answered on the first of a later one.
BACKDATE = """
    UPDATE files SET created_at = $2::text::timestamptz, state_since = $3::text::timestamptz,
        answered_at = $3::text::timestamptz, triggered_at = $3::text::timestamptz - make_interval(secs => $4)
    WHERE inbox_path = $1
"""


@pytest.fixture
async def sizes(workbench, dataset):
    first, second, _ = ready = await workbench.ready(ANN, "first", "second", "outside")
    await workbench.released(dataset, [first, second])
    bad = await workbench.announce(await Upload(workbench, FORMULA, "bad", b"plain").put())
    for kind in ("ingest", "cancel"):
        await bad.send(kind)
        await workbench.work()
    assert (await bad.rows())[0]["state"] == "cancelled"
    for each in ready:
        [row] = await each.rows()
        assert 0 < (row["answered_at"] - row["triggered_at"]).total_seconds() < 60
    for upload, seconds in [(first, 10), (second, 30)]:
        await workbench.database.execute(BACKDATE, upload.key, "2020-01-31 23:59:59Z", "2020-03-01 00:00Z", seconds)
    return len(first.content), len(bad.content)


async def rows(workbench, *options):
    return {row["name"]: row for row in (await workbench.sda("report", *options, "--json")).json["rows"]}


async def test_each_thing_counts_when_it_happened_and_a_cancel_hides_no_rejection(workbench, sizes, dataset):
    months = await rows(workbench, "--until", "2020-03-01")
    assert [(name, row["uploaded_files"], row["ready_files"]) for name, row in months.items()] == [
        ("2020-01", 2, 0),
        ("2020-02", 0, 0),
        ("2020-03", 0, 2),
    ]
    march = months["2020-03"]
    assert (march["ready_bytes"], march["mean_seconds"], march["longest_seconds"]) == (2 * sizes[0], 20, 30)
    assert await rows(workbench, "--since", "2020-02-01", "--until", "2020-02-29") == {}
    assert list(await rows(workbench, "--since", "2020-01-31", "--until", "2020-01-31")) == ["2020-01"]

    users = await rows(workbench, "--by", "user")
    assert (users[ANN]["uploaded_files"], users[ANN]["ready_files"], users[ANN]["rejected_files"]) == (3, 3, 0)
    assert (users[FORMULA]["rejected_bytes"], users[FORMULA]["reasons"]) == (sizes[1], {"not_crypt4gh": 1})
    datasets = await rows(workbench, "--by", "dataset")
    assert {name: row["ready_files"] for name, row in datasets.items()} == {"(no dataset)": 1, dataset: 2}
    assert "This is not a Crypt4GH file" in (await workbench.sda("report")).out


async def test_a_users_name_stays_text_in_a_spreadsheet(workbench, sizes):
    await workbench.announced("0012")
    table = (await workbench.sda("report", "--by", "user", "--csv")).out
    found = {row["user"]: row for row in csv.DictReader(io.StringIO(table))}
    assert set(found) == {ANN, f"'{FORMULA}", "'0012"}
    assert (found[f"'{FORMULA}"]["rejected_not_crypt4gh"], found[ANN]["ready_bytes"]) == ("1", str(3 * sizes[0]))
    assert f'"\'{FORMULA}"' in table  # in quotes, for a spreadsheet that would split it at the semicolon


async def test_a_period_that_cannot_be_is_refused(workbench):
    for options in (["--since", "2020-02-30"], ["--since", "2021-01-01", "--until", "2020-01-01"]):
        assert (await workbench.sda("report", *options)).status == 2
    assert "Nothing was uploaded" in (await workbench.sda("report", "--until", "9999-12-31")).out
