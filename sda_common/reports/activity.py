"""How many files were uploaded, became ready and were rejected in a period, and how long that took."""

import csv
import io
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta

from asyncpg import Record
from pydantic import BaseModel, Field

from sda_common.database.connection import Database
from sda_common.errors import SdaError, UploadProblem
from sda_common.states import Grouping
from sda_common.tables import as_text

NO_DATASET = "(no dataset)"

# The groups are few, which PostgreSQL cannot know. It would sort all the files to form them.
_BY_HASHING = "SET LOCAL enable_sort = off; SET LOCAL work_mem = '64MB'; SET LOCAL plan_cache_mode = force_custom_plan"
# A file that a catalog has brought back has only the time of its state.
_ANSWERED_AT = "coalesce(answered_at, CASE WHEN files.accession_id IS NOT NULL THEN state_since END)"
_QUERY = f"""
    SELECT CASE WHEN created_at >= $1 AND created_at < $2 THEN {{uploaded_in}} END AS uploaded_in,
        CASE WHEN {_ANSWERED_AT} >= $1 AND {_ANSWERED_AT} < $2 THEN {{answered_in}} END AS answered_in,
        rejected_for, count(*) AS files, coalesce(sum(size), 0) AS bytes, count(triggered_at) AS timed,
        sum({_ANSWERED_AT} - triggered_at) AS time_taken, max({_ANSWERED_AT} - triggered_at) AS longest
    FROM files {{join}} WHERE imported_from IS NULL AND created_at < $2 AND state_since >= $1 GROUP BY 1, 2, 3
"""
_MONTH_OF = "date_trunc('month', {} AT TIME ZONE 'UTC')"
_DATASET = f"coalesce(dataset_id, '{NO_DATASET}')"
_QUERIES = {
    Grouping.USER: _QUERY.format(uploaded_in="username", answered_in="username", join=""),
    Grouping.DATASET: _QUERY.format(
        uploaded_in=_DATASET, answered_in=_DATASET, join="LEFT JOIN dataset_files USING (accession_id)"
    ),
    Grouping.MONTH: _QUERY.format(
        uploaded_in=_MONTH_OF.format("created_at"), answered_in=_MONTH_OF.format(_ANSWERED_AT), join=""
    ),
}


class Row(BaseModel):
    """A file counts as uploaded at its upload's time, and as ready or rejected at the time of that."""

    name: str = ""
    uploaded_files: int = 0
    uploaded_bytes: int = 0
    ready_files: int = 0
    ready_bytes: int = 0
    rejected_files: int = 0
    rejected_bytes: int = 0
    mean_seconds: float | None = None
    """From trigger to completed, of the files that became ready."""
    longest_seconds: float | None = None
    reasons: dict[str, int] = {}
    """How many were rejected with each error code, the most common first."""
    timed: int = Field(0, exclude=True)

    def add_uploads(self, group: Record) -> None:
        self.uploaded_files += group["files"]
        self.uploaded_bytes += int(group["bytes"])

    def add_answers(self, group: Record) -> None:
        if code := group["rejected_for"]:
            self.rejected_files += group["files"]
            self.rejected_bytes += int(group["bytes"])
            self.reasons = dict((Counter(self.reasons) + Counter({code: group["files"]})).most_common())
            return
        self.ready_files += group["files"]
        self.ready_bytes += int(group["bytes"])
        if group["timed"]:
            seconds = (self.mean_seconds or 0) * self.timed + group["time_taken"].total_seconds()
            self.timed += group["timed"]
            self.mean_seconds = seconds / self.timed
            self.longest_seconds = max(self.longest_seconds or 0, group["longest"].total_seconds())


class Report(BaseModel):
    since: date | None
    until: date | None
    """This day is included."""
    by: Grouping
    rows: list[Row]
    total: Row | None
    """None by dataset, since a file may be in several."""

    def as_csv(self) -> str:
        columns = [name for name in Row.model_fields if name not in ("name", "reasons", "timed")]
        codes = [problem.code for problem in UploadProblem]
        text = io.StringIO()
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow([self.by, *columns, *(f"rejected_{code}" for code in codes)])
        for row in self.rows:
            figures = (getattr(row, column) for column in columns)
            name = row.name if self.by is Grouping.MONTH or row.name == NO_DATASET else as_text(row.name)
            table.writerow(
                [name, *(each and round(each, 3) for each in figures), *(row.reasons.get(code, 0) for code in codes)]
            )
        return text.getvalue()

    @property
    def reasons(self) -> list[tuple[str, int, str]]:
        """Each error code, with how many files it has rejected and its sentence. No rejected file is in a dataset."""
        sentences = {problem.code: problem.sentence for problem in UploadProblem}
        counts = sum((Counter(row.reasons) for row in self.rows), Counter[str]())
        return [(code, count, sentences.get(code, "")) for code, count in counts.most_common()]


async def report(database: Database, since: date | None, until: date | None, by: Grouping) -> Report:
    """The days are those of UTC. Files that were imported from another system are left out."""
    if since and until and since > until:
        raise SdaError(f"The period begins on {since}, which is after its end on {until}.")
    begin, end = datetime.combine(since or date.min, time.min, UTC), datetime.combine(until or date.max, time.max, UTC)
    rows, total = defaultdict[str, Row](Row), Row(name="Total")
    for group in await database.fetch_with(_BY_HASHING, _QUERIES[by], begin, end):
        for key, add in ((group["uploaded_in"], Row.add_uploads), (group["answered_in"], Row.add_answers)):
            if key is not None:
                add(rows[f"{key:%Y-%m}" if by is Grouping.MONTH else key], group)
                add(total, group)
    names = _months_between(min(rows), max(rows)) if rows and by is Grouping.MONTH else sorted(rows, key=str.casefold)
    named = [rows[name].model_copy(update={"name": name}) for name in names]
    return Report(since=since, until=until, by=by, rows=named, total=None if by is Grouping.DATASET else total)


def _months_between(first: str, last: str) -> list[str]:
    """A month in which nothing happened has a row too."""
    months = [first]
    while months[-1] < last:
        months.append(f"{date.fromisoformat(f'{months[-1]}-01') + timedelta(days=31):%Y-%m}")
    return months
