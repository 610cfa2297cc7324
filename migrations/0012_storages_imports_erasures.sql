-- Several storages ---------------------------------------------------------------------------------------------------

-- A storage's name is its role, and from the second one on also its number: archive, archive-2.
ALTER TABLE storages
    -- As its settings have them. The location is NULL for one that the node does not use.
    ADD location       text,
    ADD endpoint       text,
    ADD read_only      boolean NOT NULL DEFAULT false,
    ADD max_bytes      bigint,
    ADD is_set         boolean NOT NULL DEFAULT true,  -- whether the janitor has those settings
    ADD free_bytes     bigint,                        -- on its volume, when the janitor last looked
    ADD moving_to      text REFERENCES storages,      -- while this is set, it takes no new copies
    ADD sample_keys    text[] NOT NULL DEFAULT '{}',  -- of some imported copies, by which it is known if it has no identity
    ADD catalog_due_at timestamptz,                   -- when an import or a move last changed its copies
    ADD erased_until   timestamptz;                   -- the catalogs in it lack the headers that were erased up to then

ALTER TABLE workers ADD troubles jsonb NOT NULL DEFAULT '{}';  -- by dependency, also those that it can do without

ALTER TABLE copies ADD size bigint NOT NULL DEFAULT 0;  -- for a pending copy, the room that it has been given
UPDATE copies SET size = body_size FROM files WHERE files.id = file_id AND body_size IS NOT NULL;

-- Like the tallies of files: a change adds rows, and the janitor adds them up.
CREATE TABLE copy_tallies (
    storage text NOT NULL,
    part    text NOT NULL,  -- kept, pending or unwanted
    copies  bigint NOT NULL,
    bytes   bigint NOT NULL
);
ALTER TABLE copy_tallies REPLICA IDENTITY FULL;

CREATE FUNCTION part_of(condition copy_condition, unwanted boolean) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN unwanted THEN 'unwanted' WHEN condition = 'pending' THEN 'pending' ELSE 'kept' END $$;

CREATE FUNCTION tally_copies() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO copy_tallies SELECT storage, part_of(condition, unwanted), count(*), sum(size) FROM after GROUP BY 1, 2;
    ELSIF TG_OP = 'DELETE' THEN
        INSERT INTO copy_tallies SELECT storage, part_of(condition, unwanted), -count(*), -sum(size) FROM before GROUP BY 1, 2;
    ELSE
        INSERT INTO copy_tallies SELECT storage, part_of(condition, unwanted), sum(sign), sum(sign * size)
        FROM (SELECT *, 1 AS sign FROM after UNION ALL SELECT *, -1 FROM before) AS versions
        GROUP BY 1, 2 HAVING sum(sign) <> 0 OR sum(sign * size) <> 0;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER tally_new AFTER INSERT ON copies REFERENCING NEW TABLE AS after EXECUTE FUNCTION tally_copies();
CREATE TRIGGER tally_deleted AFTER DELETE ON copies REFERENCING OLD TABLE AS before EXECUTE FUNCTION tally_copies();
CREATE TRIGGER tally_changed AFTER UPDATE ON copies REFERENCING OLD TABLE AS before NEW TABLE AS after
    EXECUTE FUNCTION tally_copies();

INSERT INTO copy_tallies SELECT storage, part_of(condition, unwanted), count(*), sum(size) FROM copies GROUP BY 1, 2;

-- Records as pending those of the copies that fit in a storage, and returns their keys. It returns NULL if the storage is
-- being emptied. Either limit may be NULL. The lock lets no two replicas give the same room away.
CREATE FUNCTION begin_copies(
    storage_name text, most_bytes bigint, free bigint, keys text[], file_ids uuid[], sizes bigint[], leases uuid[]
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    room    bigint;
    fitting text[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(6, hashtext(storage_name));
    IF (SELECT moving_to FROM storages WHERE name = storage_name) IS NOT NULL THEN
        RETURN NULL;
    END IF;
    SELECT least(most_bytes - coalesce(sum(bytes), 0), free - coalesce(sum(bytes) FILTER (WHERE part = 'pending'), 0))
    INTO room FROM copy_tallies WHERE storage = storage_name;
    FOR number IN 1 .. cardinality(keys) LOOP
        CONTINUE WHEN sizes[number] > room;
        room := room - sizes[number];
        fitting := fitting || keys[number];
    END LOOP;
    INSERT INTO copies (storage, key, file_id, size, lease)
    SELECT storage_name, * FROM unnest(keys, file_ids, sizes, leases) AS copy (key) WHERE key = ANY (fitting)
    ON CONFLICT DO NOTHING;
    RETURN fitting;
END $$;

-- Imported files -----------------------------------------------------------------------------------------------------

-- An imported file begins as ready, with the checksums that the other system kept. It has no seal until it is proven.
ALTER TABLE files
    ADD imported_from text,
    DROP CONSTRAINT archived_has_a_body,
    ADD CONSTRAINT archived_has_a_body CHECK (
        state NOT IN ('archived', 'verified', 'ready') OR num_nulls(size, body_size, body_sha256) = 0
        AND (imported_from IS NOT NULL OR num_nulls(encrypted_sha256, body_seal) = 0)
    ),
    DROP CONSTRAINT verified_has_checksums,
    ADD CONSTRAINT verified_has_checksums CHECK (
        state NOT IN ('verified', 'ready') AND accession_id IS NULL OR erased_at IS NOT NULL
        OR num_nulls(decrypted_size, decrypted_sha256, decrypted_md5) = 0
        OR imported_from IS NOT NULL AND num_nonnulls(decrypted_sha256, decrypted_md5) > 0
    );

-- LocalEGA may have kept only an MD5. No other file can take such an ID until its own has been proven.
ALTER TABLE accessions ALTER decrypted_sha256 DROP NOT NULL;

DROP TRIGGER guard_state ON files;
CREATE TRIGGER guard_state BEFORE UPDATE OF state, accession_id ON files FOR EACH ROW EXECUTE FUNCTION guard_state();
CREATE TRIGGER guard_new BEFORE INSERT ON files
    FOR EACH ROW WHEN (NEW.imported_from IS NULL) EXECUTE FUNCTION guard_state();

-- Subscribers are told of the event `ready`, and have no use for a million of those from an import.
CREATE FUNCTION log_new() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO events (at, file_id, event, detail, correlation_id)
    SELECT state_since, id, state, reason, correlation_id FROM after WHERE imported_from IS NULL;
    INSERT INTO events (file_id, event, detail)
    SELECT id, 'imported', 'from ' || imported_from FROM after WHERE imported_from IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER log_new AFTER INSERT ON files REFERENCING NEW TABLE AS after EXECUTE FUNCTION log_new();

CREATE INDEX files_by_check ON files (coalesce(checked_at, state_since))
    WHERE accession_id IS NOT NULL AND body_sha256 IS NOT NULL AND body_seal IS NOT NULL;
CREATE INDEX files_unproven ON files (checked_at NULLS FIRST)
    WHERE accession_id IS NOT NULL AND body_sha256 IS NOT NULL AND body_seal IS NULL;

-- Erasures -----------------------------------------------------------------------------------------------------------

ALTER TABLE files ADD erased_by text, ADD erased_because text;

CREATE OR REPLACE TRIGGER guard_datasets BEFORE UPDATE OF state ON files FOR EACH ROW
    WHEN (OLD.state = 'ready' AND NEW.state <> 'ready' AND NEW.erased_at IS NULL) EXECUTE FUNCTION guard_datasets();

-- What has been removed of an erased file, and what is beyond the node's reach.
CREATE TABLE receipt_lines (
    file_id    uuid NOT NULL REFERENCES files,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_removed boolean NOT NULL,
    what       text NOT NULL,
    place      text NOT NULL,  -- a storage's name, or the words for any other place
    key        text NOT NULL DEFAULT '',
    detail     text,
    PRIMARY KEY (file_id, is_removed, what, place, key)
);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON receipt_lines
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
