CREATE TABLE jobs (
    id              uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    username        text NOT NULL,
    actor           text NOT NULL,
    idempotency_key text,
    body            bytea NOT NULL,  -- the submission, as it came
    size            integer NOT NULL,  -- how many entries it names
    inspectors      text[] NOT NULL,
    fanned_out      boolean NOT NULL DEFAULT false,
    UNIQUE (username, idempotency_key)
);

CREATE INDEX jobs_by_age ON jobs (created_at);
CREATE INDEX jobs_to_fan_out ON jobs (created_at) WHERE NOT fanned_out;

-- An entry is pending while it is due. Then it has a file or a reason, or with neither is a bundle that is unpacked.
CREATE TABLE job_entries (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id     uuid NOT NULL REFERENCES jobs ON DELETE CASCADE,
    bundle_id  bigint,  -- the entry that it was a member of
    filepath   text NOT NULL,
    inbox_path text,
    sha256     text,
    md5        text,
    due_at     timestamptz,
    attempts   smallint NOT NULL DEFAULT 0,
    file_id    uuid,
    error_code text,
    reason     text
);

CREATE INDEX job_entries_by_job ON job_entries (job_id, id);
CREATE INDEX job_entries_by_path ON job_entries (inbox_path);
CREATE INDEX job_entries_by_bundle ON job_entries (bundle_id) WHERE bundle_id IS NOT NULL;
CREATE INDEX job_entries_due ON job_entries (job_id, due_at) WHERE due_at IS NOT NULL;
