-- Who is running, as each daemon last reported.
CREATE TABLE workers (
    name        text PRIMARY KEY,
    daemon      text NOT NULL,
    started_at  timestamptz NOT NULL DEFAULT now(),
    seen_at     timestamptz NOT NULL DEFAULT now(),
    keys        text[] NOT NULL DEFAULT '{}',  -- the public halves of those that it holds
    waiting_for text  -- NULL while it is ready
);

-- What operators have done.
CREATE TABLE actions (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor  text NOT NULL,
    action text NOT NULL,
    target text NOT NULL
);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON actions
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Secrets are long and random, so a plain SHA-256 of each is enough.
CREATE TABLE tokens (
    sha256     bytea PRIMARY KEY,
    name       text NOT NULL,
    role       text NOT NULL,
    username   text CHECK ((username IS NOT NULL) = (role = 'submitter')),  -- the only one whose files it sees
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

CREATE UNIQUE INDEX tokens_by_name ON tokens (name) WHERE revoked_at IS NULL;

CREATE TABLE sessions (
    sha256  bytea PRIMARY KEY,
    token   bytea NOT NULL REFERENCES tokens,
    expires timestamptz NOT NULL
);

-- Each subscriber has a queue of its own, filled in the transaction of the outcome.
CREATE TABLE subscribers (
    name     text PRIMARY KEY,
    outcomes text[] NOT NULL,
    username text  -- NULL for everybody's files
);

CREATE TABLE notifications (
    subscriber text REFERENCES subscribers ON DELETE CASCADE,
    event_id   bigint,
    created_at timestamptz NOT NULL DEFAULT now(),
    due_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (subscriber, event_id)
);

CREATE INDEX notifications_due ON notifications (subscriber, due_at);

CREATE FUNCTION queue_notifications() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO notifications (subscriber, event_id)
    SELECT name, NEW.id FROM subscribers
    WHERE NEW.event = ANY (outcomes)
    AND (username IS NULL OR username = (SELECT username FROM files WHERE id = NEW.file_id))
    FOR KEY SHARE;  -- skips a subscriber that is being removed, which must not fail the file's transaction
    RETURN NULL;
END $$;

CREATE TRIGGER queue_notifications AFTER INSERT ON events
    FOR EACH ROW WHEN (NEW.event IN ('ready', 'rejected', 'failed')) EXECUTE FUNCTION queue_notifications();
