-- Logins and tokens ---------------------------------------------------------------------------------------------------

-- The API may not name a new token's role, so it can make only submitters' tokens.
ALTER TABLE tokens ADD expires_at timestamptz, ALTER role SET DEFAULT 'submitter';
CREATE INDEX tokens_by_user ON tokens (username);

-- A session comes from a token, or from a user's login by password or OpenID Connect.
ALTER TABLE sessions ALTER token DROP NOT NULL, ADD username text, ADD CHECK ((token IS NULL) <> (username IS NULL));

-- The secret key follows from the seed and the session token together. Only the hash of the session token is here.
CREATE TABLE s3_credentials (
    sha256     bytea PRIMARY KEY,
    token      bytea NOT NULL REFERENCES tokens,
    seed       bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

-- What the inbox daemon tells the API, for uploaders to see ---------------------------------------------------------

CREATE TABLE inbox_access (
    is_the_row       boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    sftp_address     text,
    sftp_fingerprint text,
    s3_url           text,
    quota_bytes      bigint
);

INSERT INTO inbox_access DEFAULT VALUES;

CREATE TABLE inbox_usage (
    username text PRIMARY KEY,
    bytes    bigint NOT NULL
);

-- The S3 inbox --------------------------------------------------------------------------------------------------------

CREATE TABLE multipart_uploads (
    id          text PRIMARY KEY,
    username    text NOT NULL,
    filepath    text NOT NULL,
    inbox_path  text NOT NULL,
    handle      text NOT NULL,  -- the storage's own name for it
    metadata    jsonb NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    modified_at timestamptz NOT NULL DEFAULT now(),
    is_bundle   boolean,    -- NULL until the start of its first part has been seen
    chosen      integer[],  -- the parts that its client has asked to join
    replaces    text,       -- the version of the object that was at its path then
    is_aborted  boolean NOT NULL DEFAULT false,
    wasted_bytes bigint NOT NULL DEFAULT 0,  -- of parts with offsets that have failed or were sent again
    etag        text,       -- once they are joined
    error       text        -- why they could not be, or why it was aborted
);

CREATE INDEX multipart_uploads_by_user ON multipart_uploads (username, filepath);

CREATE TABLE parts (
    upload_id   text REFERENCES multipart_uploads ON DELETE CASCADE,
    number      integer,
    size        bigint NOT NULL,
    etag        text NOT NULL,
    checksums   jsonb NOT NULL,  -- those that it came with, by their headers
    handle      text NOT NULL,
    begins_at   bigint,  -- if it lies in the upload's one file
    modified_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (upload_id, number)
);

-- The stretches of that file that have been given out, each to the first attempt at a part.
CREATE TABLE part_offsets (
    upload_id text REFERENCES multipart_uploads ON DELETE CASCADE,
    number    integer,
    begins_at bigint NOT NULL,
    size      bigint NOT NULL,
    PRIMARY KEY (upload_id, number)
);

-- What S3 clients expect to get back with an object. It holds for one version, and nothing is lost without it.
CREATE TABLE s3_objects (
    inbox_path text PRIMARY KEY,
    version    text NOT NULL,
    etag       text NOT NULL,
    metadata   jsonb NOT NULL,
    stored_at  timestamptz NOT NULL DEFAULT now()
);

-- Jobs ----------------------------------------------------------------------------------------------------------------

ALTER TABLE job_entries
    ADD settled_at timestamptz,
    ADD compared_file_id uuid;  -- the file that its checksum was compared with, whether or not they were the same

CREATE INDEX job_entries_by_compared_file ON job_entries (compared_file_id, id) WHERE compared_file_id IS NOT NULL;
