-- What NeIC's download service reads, under the names of NeIC's schema. `sda db migrate` runs this every time.
-- The service looks at neither a file's state nor a dataset's, so these show only the ready files of released datasets.

CREATE SCHEMA IF NOT EXISTS sda;

-- PostgreSQL first looks for a table in the schema that has the user's name, and the owner is often called sda.
DO $$ BEGIN
    EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I SET search_path = public', current_database());
END $$;

-- Of several files with one accession ID, the oldest is delivered. An imported file that has failed its proof is not.
CREATE OR REPLACE VIEW public.deliverable_files AS
SELECT id, accession_id, username, inbox_path, created_at, state_since, body_size, body_sha256, decrypted_size,
    decrypted_sha256, decrypted_md5
FROM public.files
WHERE state = 'ready' AND (decrypt_fault IS NULL OR body_seal IS NOT NULL)
-- These two are not written with EXISTS, which would become joins. The service's queries join three of the views, and
-- with that many joins PostgreSQL may start from all released files in place of the one that is asked for.
AND id = (
    SELECT id FROM public.files AS same WHERE same.accession_id = files.accession_id AND same.state = 'ready'
    ORDER BY created_at, id LIMIT 1
) AND (
    SELECT bool_or((SELECT status = 'released' FROM public.datasets WHERE datasets.id = dataset_id))
    FROM public.dataset_files WHERE dataset_files.accession_id = files.accession_id
);

CREATE OR REPLACE VIEW sda.files AS
SELECT id, accession_id AS stable_id, username AS submission_user,
    substr(inbox_path, strpos(inbox_path, '/') + 1) AS submission_file_path,
    archive_location, archive_file_path, body_size AS archive_file_size,
    -- LocalEGA kept no such size. Each segment of 65,564 bytes has 28 that are not plaintext.
    coalesce(decrypted_size, body_size - 28 * ((body_size + 65563) / 65564)) AS decrypted_file_size,
    -- A caller's condition may be tested before a view's own, so the header has its own test of the release.
    (
        SELECT encode(header, 'hex') FROM public.headers WHERE file_id = file.id
        AND EXISTS (SELECT FROM public.deliverable_files WHERE deliverable_files.id = file_id)
    ) AS header,
    created_at, state_since AS last_modified
FROM public.deliverable_files AS file LEFT JOIN LATERAL (
    SELECT CASE WHEN endpoint IS NULL THEN location ELSE endpoint || '/' || split_part(location, '/', 3) END,
        CASE WHEN endpoint IS NULL THEN key ELSE regexp_replace(location || '/', '^s3://[^/]*/', '') || key END
    FROM public.copies JOIN public.storages ON name = storage
    WHERE file_id = file.id AND condition <> 'pending' AND NOT unwanted
    ORDER BY condition, role, copies.created_at DESC LIMIT 1
) AS best_copy (archive_location, archive_file_path) ON true;

CREATE OR REPLACE VIEW sda.datasets AS
SELECT id, id AS stable_id, NULL::text AS title, NULL::text AS description, status_since AS created_at
FROM public.datasets WHERE status = 'released';

CREATE OR REPLACE VIEW sda.file_dataset AS
SELECT file.id AS file_id, dataset_id FROM public.deliverable_files AS file JOIN public.dataset_files USING (accession_id)
WHERE (SELECT status = 'released' FROM public.datasets WHERE datasets.id = dataset_id);

-- The service expects one checksum of the plaintext.
CREATE OR REPLACE VIEW sda.checksums AS
SELECT id AS file_id, checksum, type, source FROM public.deliverable_files, LATERAL (
    VALUES (body_sha256, 'SHA256', 'ARCHIVED'),
    (coalesce(decrypted_sha256, decrypted_md5), CASE WHEN decrypted_sha256 IS NULL THEN 'MD5' ELSE 'SHA256' END, 'UNENCRYPTED')
) AS checksums (checksum, type, source);

CREATE OR REPLACE VIEW sda.dbschema_version AS SELECT 24 AS version;

GRANT USAGE ON SCHEMA sda TO sda_download;
GRANT SELECT ON ALL TABLES IN SCHEMA sda TO sda_download;
