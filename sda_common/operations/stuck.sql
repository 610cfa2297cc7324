-- Everything that files wait for, each with the cause that makes it worth an operator's look, or none.
--   $1 how long a wait is normal    $2 queues that nobody consumes    $3 queues with messages waiting
--   $4 queues whose daemon waits for storage    $5 the broker is down    $6 nothing gets out to Central EGA
--   $7 nothing gets in from it    $8 the causes, most telling first
--   $9 the only cause wanted    $10, $11 the limit and offset within each cause
WITH messages AS (
    SELECT
        coalesce(outbox.file_id, journal.file_id, newest.id) AS file_id,
        journal.inbox_path, journal.dataset_id, outbox.id AS message_id, routing_key AS queue, sender, reason, due_at,
        CASE status WHEN 'dead' THEN due_at ELSE created_at END AS since,
        CASE
            WHEN status = 'dead' AND error_code LIKE 'accession%' THEN 'accession_conflict'
            WHEN status = 'dead' THEN 'dead_letter'
            WHEN due_at > now() AND error_code IS NULL THEN NULL
            WHEN $5 AND (status = 'unsent' OR routing_key NOT LIKE 'files.%') THEN 'broker_down'
            WHEN routing_key = ANY ($2) THEN 'no_consumer'
            WHEN error_code = 'mapping_waits' THEN error_code
            WHEN status = 'unsent' AND error_code = 'unpublished' THEN 'outbox_unsent'
            WHEN status = 'unsent' AND due_at < now() - least($1, '5 seconds'::interval) THEN 'outbox_unsent'
            WHEN status = 'unsent' AND error_code = 'outage' OR routing_key = ANY ($4) THEN 'outage'
            WHEN status = 'unsent' THEN CASE error_code WHEN 'retry' THEN 'retry_due' END
            WHEN routing_key LIKE 'files.%'
            THEN CASE WHEN ($6 OR sent_at < now() - $1 - '1 minute'::interval) AND 'to_cega' = ANY ($3) THEN 'link_down' END
            WHEN sent_at > now() - $1 THEN NULL
            WHEN routing_key = ANY ($3) THEN 'backlog'
            ELSE 'message_lost'
        END AS cause
    FROM outbox LEFT JOIN journal ON journal.id = journal_id LEFT JOIN LATERAL (
        SELECT id FROM files WHERE outbox.file_id IS NULL AND journal.file_id IS NULL
        AND inbox_path = journal.inbox_path AND state NOT IN ('cancelled', 'rejected')
        AND (state <> 'ready' OR journal.type <> 'ingest')  -- that may well be about a newer upload
        ORDER BY created_at DESC LIMIT 1
    ) AS newest ON true
    WHERE status IN ('unsent', 'sent', 'dead') AND num_nonnulls(outbox.file_id, journal.inbox_path, journal.dataset_id) > 0
    AND routing_key <> 'precheck' AND {messages}
), states AS (
    SELECT
        id AS file_id, inbox_path, NULL AS dataset_id, NULL::uuid AS message_id,
        CASE
            WHEN state = 'submitted' THEN 'ingest' WHEN state = 'archived' THEN 'archived'
            WHEN claim_token IS NOT NULL THEN 'accession' ELSE 'from_cega'
        END AS queue,
        NULL AS sender, CASE state WHEN 'failed' THEN reason ELSE coalesce(claim_worker, reason) END AS reason,
        claim_expires AS due_at, state_since AS since,
        CASE
            WHEN state = 'failed' THEN 'dead_letter'
            WHEN claim_token IS NOT NULL AND (claim_renewed > now() - '5 seconds'::interval) IS NOT TRUE THEN 'worker_died'
            WHEN claim_progressed < now() - greatest($1, '2 seconds') THEN 'job_stalled'
            WHEN state IN ('submitted', 'archived') OR claim_token IS NOT NULL THEN NULL
            WHEN $5 AND state = 'verified' THEN 'broker_down'
            WHEN $6 OR $7 THEN 'link_down'
            WHEN 'from_cega' = ANY ($2) THEN 'no_consumer'
            WHEN state = 'verified' AND state_since < now() - $1
            THEN CASE WHEN 'from_cega' = ANY ($3) THEN 'backlog' ELSE 'central_silent' END
        END AS cause
    FROM files
    WHERE (
        state IN ('submitted', 'archived', 'verified', 'failed')
        -- An upload may rightly wait for weeks to be submitted.
        OR state = 'uploaded' AND ($6 OR $7 OR 'from_cega' = ANY ($2))
    ) AND {files}
), under_way AS (
    SELECT id, unnest(CASE state WHEN 'verified' THEN '{{accession}}' ELSE '{{ingest, rearchive, archived}}' END::text[])
    FROM files WHERE state IN ('submitted', 'archived', 'verified') AND claim_token IS NOT NULL AND {files}
), just_moved AS (
    SELECT id FROM files WHERE state = ANY (enum_range(NULL::file_state)) AND state_since > now() - '2 seconds'::interval
), unclaimed AS (
    SELECT * FROM messages WHERE CASE
        WHEN file_id IS NULL OR cause = 'accession_conflict' THEN true
        -- A message is marked as handled only a moment after it has moved its file.
        WHEN cause IN ('backlog', 'message_lost') AND file_id IN (TABLE just_moved) THEN false
        -- A job that is under way makes up for whatever has become of its message.
        WHEN queue = 'clear' THEN (SELECT claim_token FROM files WHERE id = file_id) IS NULL
        ELSE (file_id, queue) NOT IN (TABLE under_way)
    END
), stuck AS (
    SELECT DISTINCT ON (file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END)
        *, array_position($8, cause) AS rank
    FROM (TABLE unclaimed UNION ALL TABLE states) AS waits WHERE cause IS NOT NULL
    ORDER BY file_id, CASE WHEN file_id IS NULL THEN coalesce(inbox_path, dataset_id) END, rank, message_id
)
SELECT page.*, total, files.username, files.filepath, files.state, files.accession_id, files.reason AS file_reason
FROM (SELECT rank, count(*) AS total FROM stuck WHERE cause = coalesce($9, cause) GROUP BY rank) AS causes
CROSS JOIN LATERAL (
    SELECT * FROM stuck WHERE rank = causes.rank ORDER BY since, file_id, message_id LIMIT $10 OFFSET $11
) AS page
LEFT JOIN files ON files.id = file_id
ORDER BY page.rank, since, file_id, message_id
