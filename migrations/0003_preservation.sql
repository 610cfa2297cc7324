-- Datasets ---------------------------------------------------------------------------------------------------------

CREATE TYPE dataset_status AS ENUM ('registered', 'released', 'deprecated');

-- The two orders are the journal entries of the messages in force. An older message changes nothing.
CREATE TABLE datasets (
    id            text PRIMARY KEY,
    status        dataset_status NOT NULL DEFAULT 'registered',
    status_since  timestamptz NOT NULL DEFAULT now(),
    status_order  bigint NOT NULL DEFAULT 0,
    mapped_at     timestamptz,
    mapping_order bigint NOT NULL DEFAULT 0
);

CREATE TABLE dataset_files (
    dataset_id   text REFERENCES datasets,
    accession_id text,
    PRIMARY KEY (dataset_id, accession_id)
);

CREATE INDEX dataset_files_by_accession ON dataset_files (accession_id);

CREATE FUNCTION guard_datasets() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM dataset_files WHERE accession_id = OLD.accession_id) THEN
        RAISE check_violation USING MESSAGE = 'a file in a dataset cannot be cancelled';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER guard_datasets BEFORE UPDATE OF state ON files
    FOR EACH ROW WHEN (OLD.state = 'ready' AND NEW.state <> 'ready') EXECUTE FUNCTION guard_datasets();

-- Fixity -----------------------------------------------------------------------------------------------------------

CREATE INDEX files_by_check ON files (coalesce(checked_at, state_since)) WHERE state = 'ready';
CREATE INDEX files_without_backup ON files (state_since)
    WHERE state = 'ready' AND coalesce(backup_copy, 'pending') = 'pending';
CREATE INDEX files_with_damage ON files (checked_at)
    WHERE state = 'ready' AND (archive_copy <> 'good' OR backup_copy IN ('damaged', 'missing') OR decrypt_fault IS NOT NULL);
CREATE INDEX files_unchecked ON files (check_failed_at) WHERE state = 'ready' AND check_failed_at IS NOT NULL;
CREATE INDEX files_with_spare_backup ON files (id) WHERE body_sha256 IS NULL AND backup_copy IS NOT NULL;

-- What one run of `sda fixity check` still waits for. A deep check passes from the janitor to verify.
CREATE TABLE wanted_checks (
    run      uuid,
    file_id  uuid,
    asked_at timestamptz NOT NULL DEFAULT now(),
    size     bigint NOT NULL,
    deep     boolean NOT NULL,
    daemon   text NOT NULL DEFAULT 'janitor',
    error    text,  -- why it could not be done
    PRIMARY KEY (run, file_id)
);

CREATE INDEX wanted_checks_open ON wanted_checks (daemon, asked_at) WHERE error IS NULL;

-- Keys and catalogs ------------------------------------------------------------------------------------------------

CREATE TABLE rotations (
    started_at  timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    key_id      text NOT NULL,
    finished_at timestamptz
);

-- The key that headers are to be stored under, if there has been a rotation. It stays so until the commit.
CREATE FUNCTION current_key() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(2, 0);
    RETURN (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1);
END $$;

-- Those that this database has written to the catalogs' storage. No others are ever removed from there.
CREATE TABLE catalogs (
    name     text PRIMARY KEY,
    taken_at timestamptz NOT NULL
);
