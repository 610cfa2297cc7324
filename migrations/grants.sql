-- Each daemon's role, and all that it may do. `sda db migrate` runs this after the numbered files, every time.
-- It first puts the node's own prefix in the place of the one that the roles' names have here.

REVOKE CREATE ON SCHEMA public FROM PUBLIC;  -- PostgreSQL 14 lets every role create tables there

DO $$
DECLARE
    role text;
BEGIN
    FOREACH role IN ARRAY '{
        sda_interceptor, sda_inbox, sda_ingest, sda_verify, sda_finalize, sda_mapper, sda_janitor, sda_api, sda_notify,
        sda_collector
    }'::text[] LOOP
        IF to_regrole(role) IS NULL THEN
            EXECUTE format('CREATE ROLE %I', role);
        END IF;
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA public FROM %I', role);
        EXECUTE format('GRANT SELECT ON schema_version, node, storages TO %I', role);
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON workers TO %I', role);
        EXECUTE format('GRANT SELECT (id, state) ON files TO %I', role);
        EXECUTE format('GRANT SELECT, INSERT, UPDATE (
            file_id, size, status, due_at, starts, attempts, error_code, reason, ended_at,
            lease, lease_expires, worker, started_at, renewed_at, progress, progressed_at
        ) ON tasks TO %I', role);
    END LOOP;
    IF to_regrole('sda_download') IS NULL THEN  -- download.sql has its rights
        CREATE ROLE sda_download;
    END IF;
END $$;

-- These run with the owner's rights. Any role on the server could otherwise attach one to a temporary table.
DO $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN SELECT oid FROM pg_proc WHERE pronamespace = 'public'::regnamespace AND prosecdef
        AND prorettype = 'trigger'::regtype
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', function);
    END LOOP;
END $$;

-- The two daemons that talk to outsiders can neither read Central EGA's messages nor have any sent.
-- This locks the table, so it is done only once.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_policies WHERE tablename = 'tasks') THEN
        ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
        CREATE POLICY everybody ON tasks USING (true);
        CREATE POLICY outward_facing ON tasks AS RESTRICTIVE TO sda_notify, sda_collector
            USING (kind IN ('hold', 'job_entry'));
    END IF;
END $$;

GRANT DELETE ON tasks TO sda_inbox, sda_janitor, sda_notify, sda_collector;
GRANT SELECT ON files, journal TO sda_ingest, sda_verify, sda_finalize, sda_mapper, sda_janitor, sda_api;
GRANT INSERT (file_id, event, detail, correlation_id) ON events
    TO sda_ingest, sda_verify, sda_finalize, sda_mapper, sda_janitor;
GRANT UPDATE (state, error_code, reason, correlation_id) ON files TO sda_inbox, sda_ingest, sda_verify, sda_finalize;
GRANT INSERT (
    id, state, username, filepath, inbox_path, inbox_version, size, trigger_id, correlation_id, announced_sha256, announced_md5
) ON files TO sda_inbox, sda_ingest;
GRANT UPDATE (cancelled_by) ON files TO sda_ingest, sda_mapper, sda_api;
GRANT SELECT ON inbox_entries, subscribers, notifications TO sda_janitor, sda_api;
GRANT SELECT ON datasets, dataset_files TO sda_ingest, sda_janitor, sda_api;
GRANT SELECT ON dataset_files TO sda_finalize;
GRANT UPDATE (found_stamp) ON storages
    TO sda_inbox, sda_ingest, sda_verify, sda_finalize, sda_mapper, sda_janitor, sda_collector;
GRANT SELECT, UPDATE (condition, checked_at) ON copies TO sda_ingest, sda_verify, sda_finalize, sda_mapper, sda_janitor;
GRANT INSERT ON copies TO sda_ingest, sda_finalize, sda_janitor;
GRANT SELECT ON copy_tallies TO sda_ingest, sda_finalize, sda_janitor, sda_api;
GRANT UPDATE (unwanted, size) ON copies TO sda_ingest, sda_verify, sda_finalize, sda_janitor, sda_api;
GRANT DELETE ON copies TO sda_ingest, sda_janitor;
GRANT INSERT (file_id, is_removed, what, place, key, detail) ON receipt_lines TO sda_ingest, sda_mapper, sda_janitor;
GRANT SELECT ON receipt_lines TO sda_janitor, sda_api;
GRANT SELECT ON keys TO sda_ingest, sda_verify, sda_janitor;

GRANT INSERT (id, body, correlation_id, type, inbox_path, dataset_id, sender) ON journal TO sda_interceptor;
GRANT USAGE ON SEQUENCE journal_id_seq TO sda_interceptor, sda_api;
DO $$
BEGIN
    IF (SELECT is_standalone FROM node) THEN
        GRANT INSERT (id, body, correlation_id, type, inbox_path, dataset_id, sender) ON journal TO sda_api;
    END IF;
END $$;

GRANT SELECT, UPDATE (filepath, inbox_path, inbox_version) ON files TO sda_inbox;
GRANT SELECT, INSERT, UPDATE, DELETE ON inbox_entries, job_entries, unreadable_uploads TO sda_inbox;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON inbox_access, inbox_usage, unannounced_uploads, multipart_uploads, parts, part_offsets, s3_objects TO sda_inbox;
GRANT SELECT ON s3_credentials TO sda_inbox;
GRANT SELECT (sha256, username, revoked_at) ON tokens TO sda_inbox;
GRANT INSERT ON logins TO sda_inbox, sda_api;
GRANT INSERT (file_id, event, detail, actor) ON events TO sda_inbox;
GRANT SELECT, UPDATE (fanned_out) ON jobs TO sda_inbox;

GRANT UPDATE (
    username, filepath, inbox_version, trigger_id, announced_sha256, announced_md5,
    size, encrypted_sha256, body_size, body_sha256, body_seal, upload_key_id
) ON files TO sda_ingest;
GRANT SELECT (file_id), INSERT, DELETE ON headers TO sda_ingest;
GRANT SELECT ON inbox_entries TO sda_ingest;
GRANT SELECT ON rotations TO sda_ingest;
GRANT INSERT (id) ON keys TO sda_ingest;

GRANT UPDATE (repairs, body_seal, decrypted_size, decrypted_sha256, decrypted_md5, findings, decrypt_fault) ON files
    TO sda_verify;
GRANT SELECT, UPDATE (decrypted_sha256) ON accessions TO sda_verify;
GRANT SELECT ON headers, job_entries TO sda_verify;
GRANT SELECT (id, inspectors) ON jobs TO sda_verify;

GRANT UPDATE (username, filepath, accession_id, repairs) ON files TO sda_finalize;
GRANT SELECT, INSERT ON accessions TO sda_finalize;

GRANT SELECT, INSERT, UPDATE ON datasets TO sda_mapper;
GRANT SELECT, INSERT, DELETE ON dataset_files TO sda_mapper;
GRANT UPDATE (state, reason, correlation_id, inbox_cleared) ON files TO sda_mapper;
GRANT SELECT ON stored_catalogs TO sda_mapper;
GRANT UPDATE (stamp) ON storages TO sda_mapper, sda_janitor;
GRANT SELECT, INSERT, UPDATE (cleared, version) ON inbox_entries TO sda_mapper;

GRANT UPDATE (checked_at, check_failed_at) ON files TO sda_janitor;
GRANT SELECT ON headers, rotations, sources, runs, unreadable_uploads TO sda_janitor;
GRANT SELECT (id) ON events TO sda_janitor;
GRANT SELECT, UPDATE ON broker_watch TO sda_janitor;
GRANT SELECT, INSERT, DELETE ON stored_catalogs, tallies, copy_tallies TO sda_janitor;
GRANT UPDATE (location, endpoint, read_only, max_bytes, is_set, free_bytes, erased_until) ON storages TO sda_janitor;
GRANT DELETE ON journal TO sda_janitor;
GRANT SELECT, DELETE ON logins, settled_letters TO sda_janitor;
GRANT SELECT ON inbox_access TO sda_janitor;

GRANT SELECT, INSERT (file_id, event, detail, correlation_id, actor) ON events TO sda_api;
GRANT UPDATE (state, error_code, reason, correlation_id, repairs, inbox_version) ON files TO sda_api;
GRANT SELECT, INSERT ON actions, jobs, runs TO sda_api;
GRANT SELECT ON sources, manifests, run_manifests TO sda_api;
GRANT SELECT ON tokens, stored_catalogs, job_entries, tallies, copies, unreadable_uploads, broker_watch TO sda_api;
GRANT SELECT, INSERT, DELETE ON sessions TO sda_api;
GRANT SELECT, INSERT, UPDATE, DELETE ON sent_forms TO sda_api;
GRANT SELECT ON accessions, logins, settled_letters TO sda_api;
GRANT INSERT (sha256, name, username, expires_at), UPDATE (revoked_at) ON tokens TO sda_api;
GRANT SELECT (expires_at), INSERT, DELETE ON s3_credentials TO sda_api;
GRANT SELECT ON keys, rotations, inbox_access, inbox_usage, unannounced_uploads TO sda_api;
GRANT SELECT (id, username, filepath, inbox_path, modified_at, is_aborted, etag) ON multipart_uploads TO sda_api;
GRANT SELECT (upload_id, size) ON parts TO sda_api;

GRANT SELECT ON events, files TO sda_notify;
GRANT SELECT, INSERT, UPDATE, DELETE ON subscribers, notifications TO sda_notify;

GRANT SELECT, INSERT, DELETE ON jobs, job_entries, begun_fetches TO sda_collector;
GRANT SELECT, INSERT ON run_manifests TO sda_collector;
GRANT SELECT (inbox_path, state, accession_id, announced_sha256, erased_at) ON files TO sda_collector;
GRANT SELECT, INSERT, UPDATE ON runs, collected TO sda_collector;
GRANT SELECT, INSERT, UPDATE, DELETE ON sources TO sda_collector;
GRANT SELECT, INSERT, UPDATE (sha256), DELETE ON manifests TO sda_collector;

