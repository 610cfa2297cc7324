-- What the sources file says of each source, without its credentials, and how its scheduled runs have gone.
CREATE TABLE sources (
    name            text PRIMARY KEY,
    username        text,
    url             text,
    every           interval,
    filter          text,
    enabled         boolean NOT NULL,
    complaint       text,  -- what is wrong with it in the file
    last_run        uuid,
    last_run_at     timestamptz,
    last_success_at timestamptz,
    failed_runs     integer NOT NULL DEFAULT 0  -- in a row
);

-- A run is a job whose entries the collector adds.
CREATE TABLE runs (
    job_id         uuid PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    source         text NOT NULL,
    on_demand      boolean NOT NULL,
    filter         text,  -- in place of the source's
    started_at     timestamptz,
    starts         smallint NOT NULL DEFAULT 0,
    finished_at    timestamptz,
    error          text,
    wanted         integer NOT NULL DEFAULT 0,  -- files that it has set out to fetch
    tried          integer NOT NULL DEFAULT 0,
    still_changing integer NOT NULL DEFAULT 0,
    bytes          bigint NOT NULL DEFAULT 0
);

CREATE INDEX runs_by_source ON runs (source);
CREATE INDEX runs_unfinished ON runs (source) WHERE finished_at IS NULL;

-- As they came. Most runs read the same one as the run before.
CREATE TABLE manifests (
    sha256 bytea PRIMARY KEY,
    body   bytea NOT NULL
);

CREATE TABLE run_manifests (
    job_id    uuid REFERENCES runs ON DELETE CASCADE,
    page      integer,
    sha256    bytea NOT NULL REFERENCES manifests,
    signature bytea,
    PRIMARY KEY (job_id, page)
);

CREATE INDEX run_manifests_by_content ON run_manifests (sha256);

-- What has been fetched. A row outlives its file in the inbox, so that the file is not fetched again.
CREATE TABLE collected (
    source        text,
    inbox_path    text,
    fingerprint   text NOT NULL,  -- the partner's checksum, or else what tells its versions apart
    sha256        text NOT NULL,
    inbox_version text,
    PRIMARY KEY (source, inbox_path)
);
