-- A node with or without Central EGA ---------------------------------------------------------------------------------

CREATE TABLE node (
    is_the_row    boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    is_standalone boolean NOT NULL DEFAULT false,
    logins_prefix text NOT NULL DEFAULT 'sda_'  -- what the names of its daemons' roles start with
);

INSERT INTO node DEFAULT VALUES;

ALTER TABLE journal ADD sender text;  -- NULL for Central EGA

-- The row of a worker that has stopped stays for a day, so that its daemon is missed.
ALTER TABLE workers ADD has_left boolean NOT NULL DEFAULT false;

-- What lies in the inbox ---------------------------------------------------------------------------------------------

-- These times are the node's own, since a client can give a file any time.
ALTER TABLE inbox_entries ADD username text, ADD size bigint, ADD since timestamptz NOT NULL DEFAULT now();

UPDATE inbox_entries SET username = split_part(inbox_path, '/', 1);
UPDATE inbox_entries SET username = files.username, size = files.size, since = created_at FROM files
WHERE files.inbox_path = inbox_entries.inbox_path AND sha256 IN (encrypted_sha256, announced_sha256);

CREATE INDEX inbox_entries_by_user ON inbox_entries (username, inbox_path);

-- All else that the inbox daemon's last listing found.
CREATE TABLE unannounced_uploads (
    inbox_path text PRIMARY KEY,  -- spelt out, if it is too long or is not text
    key        bytea NOT NULL,    -- as it is in the storage
    version    text NOT NULL,
    username   text,              -- NULL if it is in nobody's folder
    filepath   text NOT NULL,
    kind       text NOT NULL,
    size       bigint NOT NULL,
    since      timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX logins_by_user ON logins (username, at);

-- Reports ------------------------------------------------------------------------------------------------------------

-- A later cancel leaves these as they are. Trying a rejected file again starts them anew.
ALTER TABLE files
    ADD triggered_at timestamptz,
    ADD answered_at  timestamptz,  -- when it became ready, or was rejected
    ADD rejected_for text;         -- the error code

ALTER TABLE files DISABLE TRIGGER USER;
-- A cancel has wiped the error code of a file that was rejected before it.
UPDATE files SET triggered_at = coalesce(tried_again, submitted),
    answered_at = coalesce(ready, CASE WHEN tried_again IS NULL THEN rejected END),
    rejected_for = CASE WHEN ready IS NULL AND tried_again IS NULL AND rejected IS NOT NULL
        THEN coalesce(error_code, 'unknown') END
FROM (
    SELECT file_id, min(rejected) AS rejected, min(at) FILTER (WHERE event = 'ready') AS ready,
        min(at) FILTER (WHERE event = 'submitted') AS submitted,
        min(at) FILTER (WHERE event = 'submitted' AND at > rejected) AS tried_again
    FROM (
        SELECT file_id, event, at, max(at) FILTER (WHERE event = 'rejected') OVER (PARTITION BY file_id) AS rejected
        FROM events WHERE event IN ('submitted', 'ready', 'rejected')
    ) AS steps GROUP BY file_id
) AS times WHERE file_id = id;
ALTER TABLE files ENABLE TRIGGER USER;

CREATE FUNCTION note_times() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = 'submitted' AND (TG_OP = 'INSERT' OR OLD.state IN ('uploaded', 'rejected')) THEN
        NEW.triggered_at := coalesce(
            (SELECT received_at FROM journal WHERE id = NEW.trigger_id AND id IS DISTINCT FROM OLD.trigger_id),
            clock_timestamp()
        );
        NEW.answered_at := NULL;
        NEW.rejected_for := NULL;
    ELSIF NEW.state = 'rejected' AND OLD.state <> 'rejected' OR NEW.state = 'ready' AND OLD.state = 'verified' THEN
        NEW.answered_at := NEW.state_since;
        NEW.rejected_for := CASE WHEN NEW.state = 'rejected' THEN NEW.error_code END;
    END IF;
    RETURN NEW;
END $$;

-- Triggers fire in the order of their names, so guard_state has set state_since by then.
CREATE TRIGGER note_times BEFORE INSERT OR UPDATE OF state ON files
    FOR EACH ROW WHEN (NEW.state IN ('submitted', 'rejected', 'ready')) EXECUTE FUNCTION note_times();

-- Dead letters -------------------------------------------------------------------------------------------------------

-- Each time that a task has left the list of dead letters.
CREATE TABLE settled_letters (
    task_id     uuid NOT NULL,
    died_at     timestamptz NOT NULL,
    error_code  text NOT NULL,
    reason      text NOT NULL,
    settled_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    is_replayed boolean NOT NULL,
    actor       text NOT NULL,
    action      text  -- the operator's, if it was one
);

CREATE INDEX settled_letters_by_task ON settled_letters (task_id);

-- action_log.py leaves the two settings in the transaction of an operator's action.
CREATE FUNCTION note_settled() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO settled_letters (task_id, died_at, error_code, reason, is_replayed, actor, action) VALUES (
        OLD.id, coalesce(OLD.ended_at, OLD.created_at), coalesce(OLD.error_code, ''), coalesce(OLD.reason, ''),
        NEW.status = 'open', coalesce(nullif(current_setting('sda.actor', true), ''), current_setting('application_name')),
        nullif(current_setting('sda.action', true), '')
    );
    RETURN NULL;
END $$;

CREATE TRIGGER note_settled AFTER UPDATE OF status ON tasks
    FOR EACH ROW WHEN (OLD.status = 'dead' AND NEW.status <> 'dead') EXECUTE FUNCTION note_settled();

-- The dashboard ------------------------------------------------------------------------------------------------------

ALTER TABLE actions ADD path text;  -- the inbox path, if the target is a file's ID

-- The forms of the last hour, so that one which is sent twice acts once, whichever replicas get it.
CREATE TABLE sent_forms (
    sha256   bytea PRIMARY KEY,
    sent_at  timestamptz NOT NULL DEFAULT now(),
    done_at  timestamptz,
    location text,
    lines    text[]
);
