-- Stopping the first release's daemons -------------------------------------------------------------------------------

-- They compute where a body lies and delete by rules that no longer hold. They cannot write or remove a catalog without
-- this table, nor take a file without the columns that 0011 drops. grants.sql also hides the schema's version from
-- them, so that they report not ready and start no more work.
ALTER TABLE catalogs RENAME TO stored_catalogs;

CREATE VIEW schema_version AS SELECT max(version) AS version FROM schema_versions;

-- Storages -----------------------------------------------------------------------------------------------------------

CREATE TYPE storage_role AS ENUM ('inbox', 'archive', 'backup', 'catalog');

-- The identity and the stamp are also written in the folder or bucket. A stamp is saved here first, so a storage whose
-- stamp is later than its row's has seen work that this database does not know: the database is an older one.
CREATE TABLE storages (
    name        text PRIMARY KEY,
    role        storage_role NOT NULL,
    identity    uuid NOT NULL DEFAULT gen_random_uuid(),
    marked_at   timestamptz,  -- when the identity was written to the storage
    stamp       timestamptz NOT NULL DEFAULT 'epoch',
    found_stamp timestamptz   -- the storage's own, if it has been found to be later
);

INSERT INTO storages (name, role) SELECT role, role FROM unnest(enum_range(NULL::storage_role)) AS role;

CREATE FUNCTION database_is_older() RETURNS boolean LANGUAGE sql STABLE
    AS 'SELECT EXISTS (SELECT FROM storages WHERE found_stamp > stamp)';

-- Copies -------------------------------------------------------------------------------------------------------------

-- A copy is recorded as pending before its first byte is written, under a key that is never used again.
CREATE TABLE copies (
    storage    text REFERENCES storages,
    key        text,
    file_id    uuid NOT NULL REFERENCES files,
    condition  copy_condition NOT NULL DEFAULT 'pending',
    lease      uuid,  -- of the task that began it. No other can finish it
    unwanted   boolean NOT NULL DEFAULT false,  -- it has been replaced, or its file is not to be kept
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    checked_at timestamptz,  -- when it was finished or last read
    -- With the storage first and no statistics yet, PostgreSQL may read all of a storage's copies to find one file's.
    PRIMARY KEY (key, storage)
);

ALTER TABLE files
    ADD may_have_accession boolean NOT NULL DEFAULT false,  -- it may have had one that a restored database has forgotten
    ADD erased_at timestamptz,
    ADD upload_key_id text;  -- the key that opened the upload's header in the inbox

-- The first release kept each body under a key made of its file's ID. An object that lies under such a key though its
-- row has no body is left unrecorded, and so is never deleted: this database may be a restored one.
INSERT INTO copies (storage, key, file_id, condition, unwanted, created_at, checked_at)
SELECT storage, left(id::text, 3) || '/' || id, id, condition,
    state IN ('rejected', 'cancelled') AND accession_id IS NULL, created_at, coalesce(checked_at, state_since)
FROM files, LATERAL (VALUES ('archive', archive_copy), ('backup', backup_copy)) AS copy (storage, condition)
WHERE condition IS NOT NULL AND (body_sha256 IS NOT NULL OR storage = 'backup' AND accession_id IS NULL);

UPDATE files SET backup_copy = NULL
WHERE backup_copy = 'pending' OR backup_copy IS NOT NULL
AND (body_sha256 IS NULL OR state IN ('rejected', 'cancelled') AND accession_id IS NULL);

CREATE INDEX copies_by_file ON copies (file_id);
CREATE INDEX copies_to_delete ON copies (storage) WHERE unwanted OR condition = 'pending';

-- The columns archive_copy and backup_copy of a file are the best condition among its copies of that role. They are for
-- counting and finding files. Nothing is deleted on their word.
CREATE FUNCTION best_condition(file uuid, wanted storage_role) RETURNS copy_condition LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min(condition) FROM copies JOIN storages ON name = storage
        WHERE file_id = file AND role = wanted AND condition <> 'pending' AND NOT unwanted
    );
END $$;

CREATE FUNCTION summarize_copies() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    archive copy_condition := coalesce(best_condition(NEW.file_id, 'archive'), 'missing');
    backup  copy_condition := best_condition(NEW.file_id, 'backup');
BEGIN
    IF (SELECT (archive_copy, backup_copy) IS DISTINCT FROM (archive, backup) FROM files WHERE id = NEW.file_id) THEN
        UPDATE files SET archive_copy = archive, backup_copy = backup WHERE id = NEW.file_id;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER summarize_copies AFTER INSERT OR UPDATE OF condition, unwanted ON copies
    FOR EACH ROW WHEN (NEW.condition <> 'pending') EXECUTE FUNCTION summarize_copies();

-- Keeping what has had an accession ID -------------------------------------------------------------------------------

CREATE OR REPLACE FUNCTION guard_state() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    allowed file_state[] := CASE
        WHEN TG_OP = 'INSERT'        THEN '{uploaded, submitted}'
        WHEN OLD.state = 'uploaded'  THEN '{submitted, cancelled}'
        WHEN OLD.state = 'submitted' THEN '{archived, rejected, failed, cancelled}'
        WHEN OLD.state = 'archived'  THEN '{verified, submitted, rejected, failed, cancelled}'
        WHEN OLD.state = 'verified'  THEN '{ready, submitted, failed, cancelled}'
        WHEN OLD.state = 'failed'    THEN '{submitted, archived, verified, cancelled}'
        WHEN OLD.state = 'rejected'  THEN '{submitted, cancelled}'
        WHEN OLD.state = 'ready'     THEN '{cancelled}'
        WHEN OLD.state = 'cancelled' AND OLD.accession_id IS NOT NULL THEN '{ready}'  -- by a mapping
        ELSE '{}'
    END;
BEGIN
    IF NEW.state IS DISTINCT FROM OLD.state THEN
        IF NEW.state <> ALL (allowed) THEN
            RAISE check_violation
                USING MESSAGE = format('a file cannot go from %s to %s', coalesce(OLD.state::text, 'new'), NEW.state);
        END IF;
        NEW.state_since := clock_timestamp();
    END IF;
    IF OLD.accession_id IS NOT NULL AND OLD.accession_id IS DISTINCT FROM NEW.accession_id THEN
        RAISE check_violation USING MESSAGE = 'a file keeps its accession ID';
    END IF;
    RETURN NEW;
END $$;

CREATE FUNCTION guard_header() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM files WHERE id = OLD.file_id AND erased_at IS NULL AND (accession_id IS NOT NULL OR may_have_accession)
    ) THEN
        RAISE check_violation USING MESSAGE = 'a file that has had an accession ID keeps its header until it is erased';
    END IF;
    RETURN OLD;
END $$;

CREATE TRIGGER guard_header BEFORE DELETE ON headers FOR EACH ROW EXECUTE FUNCTION guard_header();

-- A cancelled file that keeps its body is checked like a ready one.
DROP INDEX files_by_check, files_with_damage, files_unchecked, files_without_backup, files_with_spare_backup;

CREATE INDEX files_without_backup ON files (state_since)
    WHERE accession_id IS NOT NULL AND body_sha256 IS NOT NULL AND backup_copy IS NULL;
CREATE INDEX files_with_damage ON files (checked_at)
    WHERE accession_id IS NOT NULL AND body_sha256 IS NOT NULL
    AND (archive_copy <> 'good' OR backup_copy <> 'good' OR decrypt_fault IS NOT NULL);
CREATE INDEX files_erased ON files (erased_at) WHERE erased_at IS NOT NULL;
CREATE INDEX files_unchecked ON files (check_failed_at)
    WHERE accession_id IS NOT NULL AND body_sha256 IS NOT NULL AND check_failed_at IS NOT NULL;

-- The inbox ----------------------------------------------------------------------------------------------------------

-- The digests that ingest would otherwise compute. They are NULL unless the upload starts with a header.
ALTER TABLE inbox_entries ADD header_sha256 text, ADD body_sha256 text, ADD body_seal text;

-- What the inbox daemon could not read at its last try. A folder has a slash at its end.
CREATE TABLE unreadable_uploads (
    inbox_path text PRIMARY KEY,
    reason     text NOT NULL,
    since      timestamptz NOT NULL DEFAULT now()
);

-- Keys ---------------------------------------------------------------------------------------------------------------

-- The public keys that uploaders may have been given. Every ingest and verify must hold those that are not retired.
CREATE TABLE keys (
    id           text PRIMARY KEY,
    published_at timestamptz NOT NULL DEFAULT now(),
    retired_at   timestamptz
);

INSERT INTO keys (id) SELECT DISTINCT key_id FROM headers;

-- A key that a header is stored under is needed, even if it had been retired.
CREATE FUNCTION require_key() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM keys WHERE id = NEW.key_id AND retired_at IS NULL) THEN
        INSERT INTO keys (id) VALUES (NEW.key_id) ON CONFLICT (id) DO UPDATE SET retired_at = NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER require_key AFTER INSERT OR UPDATE OF key_id ON headers FOR EACH ROW EXECUTE FUNCTION require_key();
