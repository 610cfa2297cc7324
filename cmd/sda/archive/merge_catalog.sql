-- Merges a catalog into the database. catalog_merge.py has loaded it into the tables whose names begin with catalog_.
-- Whichever of the two knows more of a thing wins, so merging an old catalog, or the same one twice, changes nothing.

ANALYZE catalog_files, catalog_headers, catalog_copies, catalog_members;

-- The triggers let a file begin only at the beginning. Turning them off also locks the table until the commit.
LOCK TABLE datasets IN EXCLUSIVE MODE;
ALTER TABLE files DISABLE TRIGGER guard_new, DISABLE TRIGGER guard_state, DISABLE TRIGGER guard_datasets,
    DISABLE TRIGGER log_new, DISABLE TRIGGER log_moved, DISABLE TRIGGER note_times;

-- Which files to take ------------------------------------------------------------------------------------------------

CREATE TEMPORARY TABLE conflicts ON COMMIT DROP AS
SELECT theirs.id FROM catalog_files AS theirs
LEFT JOIN files AS ours USING (id) LEFT JOIN accessions ON accessions.id = theirs.accession_id
WHERE ours.accession_id <> theirs.accession_id OR ours.body_sha256 <> theirs.body_sha256
OR accessions.decrypted_sha256 <> theirs.decrypted_sha256;

DELETE FROM catalog_files WHERE id IN (TABLE conflicts) OR id IN (SELECT id FROM files WHERE erased_at IS NOT NULL);

CREATE TEMPORARY TABLE taken ON COMMIT DROP AS
SELECT id, ours.id IS NULL AS is_new FROM catalog_files AS theirs LEFT JOIN files AS ours USING (id)
WHERE ours.id IS NULL
OR theirs.accession_id IS NOT NULL AND ours.accession_id IS NULL
OR theirs.state_since > ours.state_since AND (theirs.accession_id IS NOT NULL OR ours.accession_id IS NULL);

ANALYZE taken;

-- A cancel that came after the catalog was taken still holds. The file now keeps its body, as it has an accession ID.
UPDATE catalog_files AS theirs SET state = ours.state, state_since = ours.state_since, reason = ours.reason
FROM files AS ours, catalog_start
WHERE ours.id = theirs.id AND ours.state = 'cancelled' AND ours.state_since > taken_at;

-- Files, headers and copies ------------------------------------------------------------------------------------------

INSERT INTO storages (name, role)
SELECT name, split_part(name, '-', 1)::storage_role
FROM (SELECT name FROM catalog_storages UNION SELECT storage FROM catalog_copies) AS names ON CONFLICT DO NOTHING;

INSERT INTO accessions
SELECT accession_id, decrypted_sha256 FROM catalog_files WHERE accession_id IS NOT NULL ON CONFLICT DO NOTHING;
-- An imported file that had only an MD5 may have been proven since.
UPDATE accessions SET decrypted_sha256 = theirs.decrypted_sha256 FROM catalog_files AS theirs
WHERE accessions.id = theirs.accession_id AND accessions.decrypted_sha256 IS NULL;

INSERT INTO files ($columns) SELECT $columns FROM catalog_files JOIN taken USING (id)
ON CONFLICT (id) DO UPDATE SET ($columns) = ($new_columns);

INSERT INTO headers SELECT * FROM catalog_headers
WHERE file_id IN (SELECT id FROM catalog_files JOIN files USING (id) WHERE files.body_sha256 IS NOT NULL)
ON CONFLICT DO NOTHING;

-- A copy that the database has as pending, or has given up since it was restored, is one that the node relied on.
UPDATE copies SET condition = theirs.condition, unwanted = false, checked_at = theirs.checked_at
FROM catalog_copies AS theirs JOIN taken ON id = theirs.file_id
WHERE (copies.storage, copies.key) = (theirs.storage, theirs.key) AND (copies.condition = 'pending' OR copies.unwanted);

INSERT INTO copies (storage, key, file_id, condition, size, created_at, checked_at)
SELECT storage, key, file_id, condition, size, created_at, checked_at FROM catalog_copies JOIN taken ON id = file_id
ON CONFLICT DO NOTHING;

ANALYZE files, copies;

-- A file that is otherwise the same may have been backed up, repaired or moved since, or have been in the middle of that.
INSERT INTO copies (storage, key, file_id, condition, size, created_at, checked_at)
SELECT storage, key, file_id, condition, theirs.size, theirs.created_at, theirs.checked_at
FROM catalog_copies AS theirs JOIN catalog_files ON catalog_files.id = file_id JOIN files ON files.id = file_id
WHERE files.accession_id IS NOT NULL AND files.body_sha256 IS NOT NULL AND NOT EXISTS (
    SELECT FROM copies WHERE copies.file_id = theirs.file_id
    AND split_part(copies.storage, '-', 1) = split_part(theirs.storage, '-', 1)
    AND condition <> 'pending' AND copies.created_at >= theirs.created_at
)
ON CONFLICT (key, storage) DO UPDATE SET condition = excluded.condition, unwanted = false, checked_at = excluded.checked_at
WHERE copies.condition = 'pending';

UPDATE files SET (archive_copy, backup_copy) = (
    coalesce(best_condition(id, 'archive'), 'missing'), best_condition(id, 'backup')
) WHERE id IN (SELECT id FROM taken WHERE NOT is_new);

INSERT INTO events (file_id, event, actor) SELECT id, 'restored from a catalog', actor FROM taken, catalog_start;

-- Keys and storages --------------------------------------------------------------------------------------------------

-- If the keys were rotated after the database was saved, its own headers need a key that may have been destroyed.
INSERT INTO rotations (key_id, started_at)
SELECT current_key, taken_at FROM catalog_start
WHERE current_key IS NOT NULL AND taken_at > coalesce((SELECT max(started_at) FROM rotations), 'epoch')
AND current_key IS DISTINCT FROM (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1);

UPDATE headers SET header = theirs.header, key_id = theirs.key_id, resealed = true
FROM catalog_headers AS theirs JOIN catalog_files ON id = theirs.file_id
WHERE headers.file_id = theirs.file_id AND theirs.resealed AND NOT (headers.resealed AND headers.key_id = theirs.key_id)
AND theirs.key_id = (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1);

INSERT INTO keys (id, published_at, retired_at) SELECT id, published_at, retired_at FROM catalog_keys
ON CONFLICT (id) DO UPDATE SET retired_at = excluded.retired_at
WHERE excluded.retired_at IS NOT NULL AND NOT EXISTS (SELECT FROM headers WHERE key_id = excluded.id);

UPDATE storages SET identity = theirs.identity, marked_at = theirs.marked_at
FROM catalog_storages AS theirs
WHERE storages.name = theirs.name AND theirs.marked_at > coalesce(storages.marked_at, 'epoch');

UPDATE storages SET sample_keys = theirs.sample_keys
FROM catalog_storages AS theirs WHERE storages.name = theirs.name AND storages.sample_keys = '{}';

-- Datasets -----------------------------------------------------------------------------------------------------------

INSERT INTO datasets (id, status, status_since) SELECT id, status, status_since FROM catalog_datasets
ON CONFLICT (id) DO UPDATE SET status = excluded.status, status_since = excluded.status_since,
    status_order = greatest(datasets.status_order, (
        SELECT max(id) FROM journal WHERE dataset_id = excluded.id AND received_at < excluded.status_since
    ))
WHERE excluded.status <> 'registered' AND (datasets.status = 'registered' OR excluded.status_since > datasets.status_since);

-- The orders keep the messages that the database still has as open from undoing what came after them.
CREATE TEMPORARY TABLE remapped (id text) ON COMMIT DROP;
WITH changed AS (
    UPDATE datasets SET mapped_at = theirs.mapped_at, mapping_order = greatest(mapping_order, (
        SELECT max(id) FROM journal WHERE dataset_id = theirs.id AND received_at < theirs.mapped_at
    ))
    FROM catalog_datasets AS theirs
    WHERE datasets.id = theirs.id AND theirs.mapped_at > coalesce(datasets.mapped_at, 'epoch')
    RETURNING datasets.id
)
INSERT INTO remapped TABLE changed;

DELETE FROM dataset_files WHERE dataset_id IN (TABLE remapped);
INSERT INTO dataset_files SELECT * FROM catalog_members WHERE dataset_id IN (TABLE remapped);

-- A file that is in a dataset would have refused its cancel.
UPDATE files SET state = 'ready', state_since = clock_timestamp(), reason = NULL, cancelled_by = NULL
WHERE id IN (
    SELECT DISTINCT ON (accession_id) id FROM files AS cancelled
    WHERE state = 'cancelled' AND body_sha256 IS NOT NULL AND accession_id IN (SELECT accession_id FROM dataset_files)
    AND NOT EXISTS (SELECT FROM files WHERE accession_id = cancelled.accession_id AND state = 'ready')
    ORDER BY accession_id, created_at DESC
);

-- Work that the database has begun for what it did not know ----------------------------------------------------------

$revoke_leases;
UPDATE tasks SET status = 'done' WHERE status = 'dead' AND file_id IN (SELECT id FROM taken);
$archive ON CONFLICT DO NOTHING;
$verify ON CONFLICT DO NOTHING;

ALTER TABLE files ENABLE TRIGGER guard_new, ENABLE TRIGGER guard_state, ENABLE TRIGGER guard_datasets,
    ENABLE TRIGGER log_new, ENABLE TRIGGER log_moved, ENABLE TRIGGER note_times;

-- An upload that was announced or triggered anew has a second row. Its trigger is applied again, to the restored one.
WITH twins AS (
    UPDATE files AS twin SET state = 'cancelled', reason = 'A catalog has brought back the file of this upload.'
    FROM taken JOIN catalog_files AS restored USING (id)
    WHERE twin.inbox_path = restored.inbox_path
    AND coalesce(twin.announced_sha256 = restored.encrypted_sha256, twin.inbox_version IS NULL)
    AND twin.state IN ('uploaded', 'submitted') AND twin.body_sha256 IS NULL AND restored.state <> 'cancelled'
    RETURNING twin.id
)
UPDATE tasks SET status = 'open', starts = 0, ended_at = NULL, file_id = NULL
WHERE kind = 'trigger' AND status = 'done' AND file_id IN (TABLE twins);

-- A catalog is written before the uploads of its mapped files are removed, so it does not know which are gone.
$clear;
