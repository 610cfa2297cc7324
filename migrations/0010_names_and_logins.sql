-- With this migration, `sda db migrate` also scrubs the stored messages: see provisioning/scrub.py.

-- The collector ------------------------------------------------------------------------------------------------------

-- What it has begun to write. Other servers' unfinished uploads lie in the same inbox, and are not its to remove.
CREATE TABLE begun_fetches (
    source     text,
    inbox_path text,
    PRIMARY KEY (source, inbox_path)
);

-- SFTP logins --------------------------------------------------------------------------------------------------------

CREATE TABLE logins (
    at       timestamptz NOT NULL,
    username text,
    address  text NOT NULL,
    method   text NOT NULL,
    accepted boolean NOT NULL
);

CREATE INDEX logins_by_time ON logins (at);

-- An upload goes by its composed name --------------------------------------------------------------------------------

-- This is composed() of spellings.py: a name that mixes composed and decomposed letters stays as it is.
CREATE FUNCTION is_decomposed(path text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN path ~ '^[ -~]*$' OR current_setting('server_encoding') <> 'UTF8' THEN false
    ELSE path IS NOT NFC NORMALIZED AND NOT EXISTS (
        SELECT FROM unnest(string_to_array(path, '/')) AS name
        WHERE name IS NOT NFC NORMALIZED AND name IS NOT NFD NORMALIZED
    ) END
$$;

UPDATE files SET inbox_path = normalize(inbox_path) WHERE is_decomposed(inbox_path);
UPDATE journal SET inbox_path = normalize(inbox_path) WHERE is_decomposed(inbox_path);
UPDATE job_entries SET inbox_path = normalize(inbox_path) WHERE is_decomposed(inbox_path);

-- Of a name that was there in several spellings, one row stays. The inbox daemon announces the file if it differs.
WITH old AS (DELETE FROM inbox_entries WHERE is_decomposed(inbox_path) RETURNING *)
INSERT INTO inbox_entries (inbox_path, version, identity, sha256, cleared)
SELECT normalize(inbox_path), version, identity, sha256, cleared FROM old ON CONFLICT DO NOTHING;
WITH old AS (DELETE FROM collected WHERE is_decomposed(inbox_path) RETURNING *)
INSERT INTO collected (source, inbox_path, fingerprint, sha256, inbox_version)
SELECT source, normalize(inbox_path), fingerprint, sha256, inbox_version FROM old ON CONFLICT DO NOTHING;

DROP FUNCTION is_decomposed;
