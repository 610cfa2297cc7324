-- Everything that files wait for, each with the cause that makes it worth an operator's look, or none.
-- diagnosis.py explains the names that begin with a dollar sign.
WITH messages AS (
    SELECT
        coalesce(outbox.file_id, journal.file_id, newest.id) AS file_id, journal.inbox_path, journal.dataset_id,
        outbox.id AS message_id, routing_key AS queue, sender, error_code, reason, due_at,
        CASE status WHEN 'dead' THEN due_at ELSE created_at END AS since,
        CASE
            WHEN status = 'dead' AND error_code LIKE 'accession%' THEN 'accession_conflict'
            WHEN status = 'dead' THEN 'dead_letter'
            WHEN error_code = 'database_older' THEN error_code
            WHEN due_at > now() AND error_code IS NULL THEN NULL
            WHEN $broker_down AND (status = 'unsent' OR routing_key NOT LIKE 'files.%') THEN 'broker_down'
            WHEN routing_key = ANY ($unconsumed) THEN 'no_consumer'
            WHEN routing_key = ANY ($unheard_of) THEN 'worker_silent'
            WHEN error_code = 'mapping_waits' THEN error_code
            WHEN error_code = 'trigger_missing' AND created_at < now() - $patience::interval
            AND coalesce(newest.state, 'uploaded') = 'uploaded' THEN error_code
            WHEN status = 'unsent' AND error_code = 'unpublished' THEN 'outbox_unsent'
            -- Every message is unsent for a moment, however little patience the operator has.
            WHEN status = 'unsent' AND due_at < now() - greatest(least($patience, '5 seconds'), '2 seconds')
            THEN 'outbox_unsent'
            WHEN status = 'unsent' AND error_code = 'outage' OR routing_key = ANY ($hindered) THEN 'outage'
            WHEN status = 'unsent' THEN CASE error_code WHEN 'retry' THEN 'retry_due' END
            WHEN routing_key LIKE 'files.%' THEN CASE
                WHEN 'to_cega' = ANY ($backed_up) AND ($cannot_send OR sent_at < now() - $patience - '1 minute'::interval)
                THEN 'link_down'
            END
            WHEN sent_at > now() - $patience THEN NULL
            WHEN routing_key = ANY ($backed_up) THEN 'backlog'
            ELSE 'message_lost'
        END AS cause
    FROM outbox LEFT JOIN journal ON journal.id = journal_id LEFT JOIN LATERAL (
        SELECT id, state FROM files WHERE outbox.file_id IS NULL AND journal.file_id IS NULL
        AND inbox_path = journal.inbox_path AND state NOT IN ('cancelled', 'rejected')
        AND (state <> 'ready' OR journal.type <> 'ingest')  -- that may well be about a newer upload
        ORDER BY created_at DESC LIMIT 1
    ) AS newest ON true
    WHERE status IN ('unsent', 'sent', 'dead') AND routing_key <> 'precheck'
    AND num_nonnulls(outbox.file_id, journal.inbox_path, journal.dataset_id) > 0 AND $which_messages
), states AS (
    SELECT
        id AS file_id, inbox_path, NULL AS dataset_id, NULL::uuid AS message_id, queue, NULL AS sender, error_code,
        CASE state WHEN 'failed' THEN reason ELSE coalesce(claim_worker, reason) END AS reason,
        claim_expires AS due_at, state_since AS since,
        CASE
            WHEN state = 'failed' THEN CASE
                WHEN error_code = 'upload_gone' AND NOT $is_in_the_inbox THEN 'upload_gone'
                WHEN (body_sha256 IS NULL OR error_code = 'archive_damaged') AND $is_superseded THEN 'upload_gone'
                ELSE 'dead_letter'
            END
            WHEN $is_worked_on
            THEN CASE WHEN claim_progressed < now() - greatest($patience, '2 seconds') THEN 'job_stalled' END
            -- The claim of a dead worker is taken over when the file's message comes round again.
            WHEN claim_expires < now() AND queue = ANY ($backed_up) AND queue <> ALL ($unconsumed) THEN NULL
            WHEN claim_id IS NOT NULL THEN 'worker_died'
            WHEN state IN ('submitted', 'archived') THEN NULL
            WHEN $broker_down THEN 'broker_down'
            WHEN $cannot_send OR $cannot_hear THEN 'link_down'
            WHEN queue = ANY ($unconsumed) THEN 'no_consumer'
            WHEN queue = ANY ($unheard_of) THEN 'worker_silent'
            WHEN state = 'verified' AND state_since < now() - $patience
            THEN CASE WHEN queue = ANY ($backed_up) THEN 'backlog' ELSE 'central_silent' END
        END AS cause
    FROM files, LATERAL (
        SELECT CASE
            WHEN state = 'submitted' THEN 'ingest' WHEN state = 'archived' THEN 'archived'
            WHEN claim_id IS NOT NULL THEN 'accession' ELSE 'from_cega'
        END AS queue
    ) AS next_step
    WHERE $which_files AND (
        state IN ('submitted', 'archived', 'verified', 'failed')
        -- An upload may rightly wait for weeks to be submitted, as long as its trigger could arrive.
        OR state = 'uploaded' AND (
            $broker_down OR $cannot_send OR $cannot_hear OR 'from_cega' = ANY ($unconsumed || $unheard_of)
        )
    )
), without_a_file AS (
    SELECT NULL::uuid, inbox_path, NULL, NULL::uuid, NULL, NULL, NULL, reason, NULL::timestamptz, since, cause FROM (
        SELECT inbox_path, reason, since, 'inbox_unreadable' AS cause FROM unreadable_uploads
        UNION ALL
        SELECT NULL, format(
            'The database was saved after %s UTC, and the node was still at work at %s UTC.',
            to_char(max(stamp) AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS'),
            to_char(max(found_stamp) AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS')
        ), max(found_stamp), 'database_older'
        FROM storages HAVING database_is_older()
    ) AS troubles
), under_way AS (
    SELECT id, unnest(CASE state WHEN 'verified' THEN '{accession}' ELSE '{ingest, rearchive, archived}' END::text[])
    FROM files WHERE state IN ('submitted', 'archived', 'verified') AND claim_expires > now() AND $which_files
), just_moved AS (
    SELECT id FROM files WHERE state_since > now() - '2 seconds'::interval
    AND state = ANY (enum_range(NULL::file_state))  -- the index begins with the state
), unclaimed AS (
    SELECT * FROM messages WHERE CASE
        WHEN file_id IS NULL OR cause = 'accession_conflict' THEN true
        -- A message is marked as handled only a moment after it has moved its file.
        WHEN cause IN ('backlog', 'message_lost') AND file_id IN (TABLE just_moved) THEN false
        -- A job that is under way makes up for whatever has become of its message.
        WHEN queue = 'clear' THEN (SELECT claim_expires > now() FROM files WHERE id = file_id) IS NOT TRUE
        ELSE (file_id, queue) NOT IN (TABLE under_way)
    END
), stuck AS (
    SELECT DISTINCT ON (file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END)
        *, array_position($causes, cause) AS rank
    FROM (TABLE unclaimed UNION ALL TABLE states UNION ALL TABLE without_a_file) AS waits WHERE cause IS NOT NULL
    ORDER BY file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END, rank, message_id
)
-- A cause whose page is empty has one row, with only its rank and total.
SELECT ranks.rank AS of_rank, total, page.*, username, filepath, state, accession_id, files.reason AS file_reason
FROM (SELECT rank, count(*) AS total FROM stuck WHERE cause = coalesce($only_cause, cause) GROUP BY rank) AS ranks
LEFT JOIN LATERAL (
    SELECT * FROM stuck WHERE rank = ranks.rank ORDER BY since, file_id, message_id LIMIT $limit OFFSET $offset
) AS page ON true
LEFT JOIN files ON files.id = file_id
ORDER BY ranks.rank, since, file_id, message_id
