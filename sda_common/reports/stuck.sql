-- Everything that files wait for, each with the cause that makes it worth an operator's look, or none.
-- diagnosis.py explains the names that begin with a dollar sign.
WITH pending AS (
    SELECT
        coalesce(tasks.file_id, newest.id) AS file_id, tasks.inbox_path,
        CASE WHEN journal_id IS NOT NULL THEN subject END AS dataset_id, tasks.id AS task_id, kind, error_code,
        CASE WHEN lease IS NULL THEN reason ELSE worker END AS reason, due_at, coalesce(ended_at, created_at) AS since,
        CASE
            WHEN status = 'dead' AND error_code LIKE 'accession%' THEN 'accession_conflict'
            WHEN status = 'dead' THEN 'dead_letter'
            WHEN lease IS NOT NULL AND NOT $is_worked_on THEN 'worker_died'
            WHEN lease IS NOT NULL AND progressed_at < now() - greatest($patience::interval, '2 seconds') THEN 'job_stalled'
            WHEN lease IS NOT NULL THEN NULL
            WHEN error_code = 'database_older' THEN error_code
            WHEN due_at IS NULL OR error_code = 'upload_kept' THEN NULL  -- `sda doctor` tells of mapped uploads that stay
            WHEN kind = ANY ($outbound) THEN CASE
                WHEN $broker_down THEN 'broker_down'
                -- Every message is unsent for a moment, however little patience the operator has.
                WHEN error_code IS NOT NULL OR due_at < now() - greatest(least($patience, '5 seconds'), '2 seconds')
                THEN 'outbox_unsent'
            END
            WHEN kind = ANY ($unconsumed) THEN 'no_consumer'
            WHEN kind = ANY ($unheard_of) THEN 'worker_silent'
            WHEN error_code = 'mapping_waits' THEN error_code
            WHEN error_code = 'trigger_missing' AND created_at < now() - $patience
            AND coalesce(newest.state, 'uploaded') = 'uploaded' THEN error_code
            WHEN error_code = 'outage' AND due_at > now() - '2 seconds'::interval OR kind = ANY ($hindered) THEN 'outage'
            WHEN error_code = 'retry' THEN 'retry_due'
            WHEN due_at < now() - $patience THEN 'backlog'
        END AS cause
    FROM tasks LEFT JOIN LATERAL (
        -- A message from Central EGA names only a path until it ends, so it is shown for the file that it likely means.
        SELECT id, state FROM files WHERE tasks.file_id IS NULL AND inbox_path = tasks.inbox_path
        AND state NOT IN ('cancelled', 'rejected') AND (state <> 'ready' OR kind <> 'trigger')
        ORDER BY created_at DESC LIMIT 1
    ) AS newest ON true
    WHERE (status = 'open' OR status = 'dead') AND kind = ANY ($kinds)
    AND num_nonnulls(tasks.file_id, tasks.inbox_path, subject) > 0 AND $which_tasks
), undelivered AS (
    SELECT file_id, inbox_path, NULL, id, kind, NULL, NULL, due_at, created_at, 'link_down' FROM tasks
    WHERE $answers_wait AND status = 'done' AND kind = ANY ($outbound) AND file_id IS NOT NULL AND $which_tasks
    AND ended_at > (SELECT delivered_until FROM broker_watch)
    AND ($cannot_send OR ended_at < now() - $patience - '1 minute'::interval)
), states AS (
    SELECT id, inbox_path, NULL, NULL::uuid, 'from_cega', error_code, reason, NULL::timestamptz, state_since, CASE
        WHEN state = 'failed' THEN CASE
            WHEN error_code = 'upload_damaged' OR error_code = 'upload_gone' AND NOT $is_in_the_inbox THEN 'upload_gone'
            WHEN (body_sha256 IS NULL OR error_code = 'archive_damaged') AND $is_superseded THEN 'upload_gone'
            ELSE 'dead_letter'
        END
        WHEN id IN (SELECT file_id FROM pending WHERE kind = ANY ($steps)) THEN NULL
        WHEN state IN ('submitted', 'archived') THEN 'message_lost'
        WHEN $standalone THEN NULL  -- there it is for an operator to say when a file goes on
        WHEN $broker_down THEN 'broker_down'
        WHEN $cannot_send OR $cannot_hear THEN 'link_down'
        WHEN 'from_cega' = ANY ($unconsumed) THEN 'no_consumer'
        WHEN 'from_cega' = ANY ($unheard_of) THEN 'worker_silent'
        WHEN state = 'verified' AND state_since < now() - $patience
        THEN CASE WHEN $orders_wait THEN 'backlog' ELSE 'central_silent' END
    END
    FROM files WHERE $which_files AND (
        state IN ('submitted', 'archived', 'verified', 'failed')
        -- An upload may rightly wait for weeks to be submitted, as long as its trigger could arrive.
        OR state = 'uploaded' AND NOT $standalone AND (
            $broker_down OR $cannot_send OR $cannot_hear OR 'from_cega' = ANY ($unconsumed || $unheard_of)
        )
    )
), without_a_file AS (
    SELECT NULL::uuid, inbox_path, NULL, NULL::uuid, NULL, NULL, reason, NULL::timestamptz, since, cause FROM (
        SELECT inbox_path, reason, since, 'inbox_unreadable' AS cause FROM unreadable_uploads
        UNION ALL
        SELECT NULL, format(
            'The database was saved after %s UTC, and the node was still at work at %s UTC.',
            to_char(max(stamp) AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS'),
            to_char(max(found_stamp) AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS')
        ), max(found_stamp), 'database_older'
        FROM storages HAVING database_is_older()
    ) AS troubles
), stuck AS (
    SELECT DISTINCT ON (file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END)
        *, array_position($causes, cause) AS rank
    FROM (TABLE pending UNION ALL TABLE undelivered UNION ALL TABLE states UNION ALL TABLE without_a_file) AS waits
    WHERE cause IS NOT NULL
    ORDER BY file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END, rank, task_id
)
-- A cause whose page is empty has one row, with only its rank and total.
SELECT ranks.rank AS of_rank, total, page.*, username, filepath, state, accession_id, files.reason AS file_reason
FROM (SELECT rank, count(*) AS total FROM stuck WHERE cause = coalesce($only_cause, cause) GROUP BY rank) AS ranks
LEFT JOIN LATERAL (
    SELECT * FROM stuck WHERE rank = ranks.rank ORDER BY since, file_id, task_id LIMIT $limit OFFSET $offset
) AS page ON true
LEFT JOIN files ON files.id = file_id
ORDER BY ranks.rank, since, file_id, task_id
