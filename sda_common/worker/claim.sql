-- Claims a batch of the due tasks of one kind and size. Their owners take turns, and each owner's oldest go first.
--   $1 the kind              $4 the most bytes that they may read together, unless the first alone reads more
--   $2 whether large ones    $5 the owner who had the last turn
--   $3 the most tasks        $6 the kinds that come first for the same path
--   $7 whether one may be a task whose worker has died
--   $8, $9, $10 the lease, the worker, and how long the lease lasts
WITH RECURSIVE waiting AS NOT MATERIALIZED (
    SELECT * FROM tasks WHERE status = 'open' AND lease IS NULL AND kind = $1 AND is_large = $2 AND due_at <= now()
), all_owners (name) AS (
    -- This hops through the index from one owner to the next, however many tasks each has.
    (SELECT owner FROM waiting ORDER BY owner LIMIT 1)
    UNION ALL
    SELECT (SELECT owner FROM waiting WHERE owner > name ORDER BY owner LIMIT 1) FROM all_owners WHERE name IS NOT NULL
), owners AS (
    SELECT name, row_number() OVER (ORDER BY name <= $5, name) AS place, ceil($3::int / count(*) OVER ()::float) AS share
    FROM all_owners WHERE name IS NOT NULL ORDER BY place
), candidates AS (
    SELECT task.*, place FROM owners, LATERAL (
        SELECT id, due_at, position, lock, size, starts FROM tasks AS task
        WHERE status = 'open' AND lease IS NULL AND kind = $1 AND is_large = $2 AND due_at <= now() AND owner = name
        AND (starts = 0 OR $7)
        AND (lock IS NULL OR (SELECT true FROM tasks WHERE lease IS NOT NULL AND lock = task.lock) IS NULL)
        AND ($6::text[] = '{}' OR (
            SELECT true FROM tasks AS earlier WHERE status = 'open' AND kind = ANY ($6) AND position < task.position
            AND inbox_path = ANY (ARRAY[task.inbox_path, task.subject])
            UNION ALL  -- a rename, whose subject is its old path. IS TRUE keeps the planner to the index of subjects
            SELECT true FROM tasks AS earlier WHERE (status = 'open') IS TRUE AND kind = ANY ($6) AND position < task.position
            AND subject = ANY (ARRAY[task.inbox_path, task.subject]) LIMIT 1
        ) IS NULL)
        ORDER BY due_at, position LIMIT share FOR NO KEY UPDATE SKIP LOCKED
    ) AS task LIMIT 2 * $3
), in_turn AS (
    SELECT *, row_number() OVER (PARTITION BY place ORDER BY due_at, position) AS turn FROM candidates
), counted AS (
    SELECT id, starts, row_number() OVER batch AS number, sum(size) OVER batch - size AS bytes_before,
        count(*) FILTER (WHERE starts > 0) OVER batch AS repeats,
        row_number() OVER (PARTITION BY coalesce(lock, id::text) ORDER BY turn, place) AS with_its_lock
    FROM in_turn WINDOW batch AS (ORDER BY turn, place)
), chosen AS (
    SELECT id AS chosen_id, number FROM counted
    WHERE number <= $3 AND bytes_before < $4::bigint AND with_its_lock = 1 AND (starts = 0 OR repeats = 1)
), claimed AS (
    UPDATE tasks
    SET lease = $8, worker = $9, lease_expires = now() + $10::interval, starts = starts + 1,
        started_at = now(), renewed_at = now(), progress = 0, progressed_at = now()
    WHERE id = ANY (ARRAY(SELECT chosen_id FROM chosen)) RETURNING *
)
SELECT {columns} FROM claimed ORDER BY array_position(ARRAY(SELECT chosen_id FROM chosen ORDER BY number), id)
