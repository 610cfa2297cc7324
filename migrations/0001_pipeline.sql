-- Files and their states -------------------------------------------------------------------------------------------

CREATE TYPE file_state AS ENUM (
    'uploaded', 'submitted', 'archived', 'verified', 'ready', 'rejected', 'failed', 'cancelled'
);

-- Of a stored body. A backup is pending from before it is first written until it has been read back.
CREATE TYPE copy_condition AS ENUM ('good', 'damaged', 'missing', 'pending');

-- An accession ID follows content: several files may share one, but only if their plaintext is the same.
CREATE TABLE accessions (
    id               text PRIMARY KEY,
    decrypted_sha256 text NOT NULL,
    UNIQUE (id, decrypted_sha256)
);

CREATE TABLE files (
    id               uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    created_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    username         text NOT NULL,  -- this and filepath are spelt as Central EGA spelt them
    filepath         text NOT NULL,
    inbox_path       text NOT NULL,  -- the upload's key in the inbox
    inbox_version    text,           -- the version of that key which this file stands for
    trigger_id       bigint,         -- the journal entry of the latest ingest message
    correlation_id   text NOT NULL,  -- of the message that last moved the file

    state            file_state NOT NULL,
    state_since      timestamptz NOT NULL DEFAULT clock_timestamp(),
    error_code       text,
    reason           text,

    announced_sha256 text,
    announced_md5    text,
    size             bigint,
    encrypted_sha256 text,           -- of the whole upload, as ingest read it
    body_size        bigint,
    body_sha256      text,
    body_seal        text,           -- SHA-256 of every segment's nonce and tag
    repairs          smallint NOT NULL DEFAULT 0,
    decrypted_size   bigint,
    decrypted_sha256 text,
    decrypted_md5    text,
    findings         jsonb,          -- what the inspectors had to say
    accession_id     text,

    archive_copy     copy_condition NOT NULL DEFAULT 'good',
    backup_copy      copy_condition,
    checked_at       timestamptz,
    check_failed_at  timestamptz,    -- if the last check could not be finished
    decrypt_fault    text,           -- what the last deep check found wrong
    inbox_cleared    boolean NOT NULL DEFAULT false,

    claim_token      uuid,
    claim_worker     text,
    claim_started    timestamptz,
    claim_expires    timestamptz,
    claim_renewed    timestamptz,
    claim_progress   bigint,         -- bytes
    claim_progressed timestamptz,

    FOREIGN KEY (accession_id, decrypted_sha256) REFERENCES accessions (id, decrypted_sha256),
    CONSTRAINT archived_has_a_body CHECK (
        state NOT IN ('archived', 'verified', 'ready')
        OR num_nulls(size, encrypted_sha256, body_size, body_sha256, body_seal) = 0
    ),
    CONSTRAINT verified_has_checksums CHECK (
        (state NOT IN ('verified', 'ready') AND accession_id IS NULL)
        OR num_nulls(decrypted_size, decrypted_sha256, decrypted_md5) = 0
    ),
    CONSTRAINT ready_has_an_accession CHECK (state <> 'ready' OR accession_id IS NOT NULL)
) WITH (fillfactor = 80);

CREATE INDEX files_by_path ON files (inbox_path);
CREATE INDEX files_by_state ON files (state, state_since) INCLUDE (size);
CREATE INDEX files_by_user ON files (username, created_at);
CREATE INDEX files_by_age ON files (created_at, id) INCLUDE (inbox_path);  -- so that a search reads no rows
CREATE INDEX files_by_accession ON files (accession_id) WHERE accession_id IS NOT NULL;

-- Whoever decides which file a path's message is about holds this lock, since the answer may be a new row.
CREATE FUNCTION lock_path(path text) RETURNS SETOF files LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(path, 0));
    RETURN QUERY SELECT * FROM files WHERE inbox_path = path FOR NO KEY UPDATE;
END $$;

-- Apart from files, so that a daemon can be given one and not the other.
CREATE TABLE headers (
    file_id  uuid PRIMARY KEY REFERENCES files,
    header   bytea NOT NULL,   -- still encrypted
    key_id   text NOT NULL,    -- the public half of a key that opens it, in Base64
    resealed boolean NOT NULL  -- no other key does. If false, the header is as it came
);

CREATE FUNCTION guard_state() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    allowed file_state[] := CASE
        WHEN TG_OP = 'INSERT'        THEN '{uploaded, submitted}'
        WHEN OLD.state = 'uploaded'  THEN '{submitted, cancelled}'
        WHEN OLD.state = 'submitted' THEN '{archived, rejected, failed, cancelled}'
        WHEN OLD.state = 'archived'  THEN '{verified, submitted, rejected, failed, cancelled}'
        WHEN OLD.state = 'verified'  THEN '{ready, submitted, failed, cancelled}'
        WHEN OLD.state = 'failed'    THEN '{submitted, archived, verified, cancelled}'
        WHEN OLD.state = 'rejected'  THEN '{submitted, cancelled}'
        WHEN OLD.state = 'ready'     THEN '{cancelled}'
        ELSE '{}'
    END;
BEGIN
    IF NEW.state IS DISTINCT FROM OLD.state THEN
        IF NEW.state <> ALL (allowed) THEN
            RAISE check_violation
                USING MESSAGE = format('a file cannot go from %s to %s', coalesce(OLD.state::text, 'new'), NEW.state);
        END IF;
        NEW.state_since := clock_timestamp();
    END IF;
    IF OLD.accession_id IS NOT NULL AND OLD.accession_id IS DISTINCT FROM NEW.accession_id THEN
        RAISE check_violation USING MESSAGE = 'a file keeps its accession ID';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER guard_state BEFORE INSERT OR UPDATE OF state, accession_id ON files
    FOR EACH ROW EXECUTE FUNCTION guard_state();

-- The event log ----------------------------------------------------------------------------------------------------

CREATE TABLE events (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at             timestamptz NOT NULL DEFAULT clock_timestamp(),
    file_id        uuid NOT NULL REFERENCES files,
    event          text NOT NULL,  -- the new state, or something else that happened
    detail         text,
    actor          text NOT NULL DEFAULT current_setting('application_name'),
    correlation_id text
);

CREATE INDEX events_by_file ON events (file_id);
CREATE INDEX events_by_correlation ON events (correlation_id);

-- With the owner's rights, since no daemon may choose an event's time.
CREATE FUNCTION log_state() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    IF NEW.state IS DISTINCT FROM OLD.state THEN
        INSERT INTO events (at, file_id, event, detail, correlation_id)
        VALUES (NEW.state_since, NEW.id, NEW.state, NEW.reason, NEW.correlation_id);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER log_state AFTER INSERT OR UPDATE OF state ON files FOR EACH ROW EXECUTE FUNCTION log_state();

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format('%s is append-only', TG_TABLE_NAME);
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Messages ---------------------------------------------------------------------------------------------------------

-- What Central EGA sent. The order of id is the order in which it was sent.
CREATE TABLE journal (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    received_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    body           bytea,          -- as it came; NULL for a confidential message
    correlation_id text NOT NULL,
    type           text,           -- NULL for a message that was parked
    inbox_path     text,
    dataset_id     text,
    applied        boolean NOT NULL DEFAULT false,  -- an ingest or cancel that has taken effect
    file_id        uuid
);

CREATE INDEX journal_by_path ON journal (inbox_path) WHERE inbox_path IS NOT NULL;
CREATE INDEX journal_by_dataset ON journal (dataset_id) WHERE dataset_id IS NOT NULL;
CREATE INDEX journal_by_file ON journal (file_id) WHERE file_id IS NOT NULL;
CREATE INDEX journal_by_correlation ON journal (correlation_id);
CREATE INDEX journal_by_age ON journal (received_at);

-- Each message that the node sends, from before it is published until it has been handled. A retry is a row that
-- is unsent again and due later; a dead letter is a row that is dead.
CREATE TYPE message_status AS ENUM ('unsent', 'sent', 'handled', 'dead');

CREATE TABLE outbox (
    id             uuid PRIMARY KEY DEFAULT gen_random_uuid(),  -- the AMQP message ID
    position       bigint GENERATED ALWAYS AS IDENTITY,
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    sender         text NOT NULL DEFAULT current_setting('application_name'),  -- the daemon that is to publish it
    routing_key    text NOT NULL,
    body           bytea,
    correlation_id text,
    file_id        uuid,
    journal_id     bigint,
    status         message_status NOT NULL DEFAULT 'unsent',
    due_at         timestamptz NOT NULL DEFAULT now(),
    sent_at        timestamptz,
    attempts       integer NOT NULL DEFAULT 0,  -- those that failed
    error_code     text,
    reason         text
);

CREATE INDEX outbox_unsent ON outbox (sender, due_at, position) WHERE status = 'unsent';
CREATE INDEX outbox_by_status ON outbox (status, routing_key, sent_at);
CREATE INDEX outbox_by_age ON outbox (created_at) WHERE status = 'handled';
CREATE INDEX outbox_by_file ON outbox (file_id) WHERE file_id IS NOT NULL;
CREATE INDEX outbox_by_journal ON outbox (journal_id) WHERE journal_id IS NOT NULL;

-- A repeated message gets points before it runs and loses them afterwards, so it keeps them if its worker dies.
CREATE TABLE suspects (
    message_id uuid PRIMARY KEY,
    points     integer NOT NULL,
    last_at    timestamptz NOT NULL DEFAULT now()
);

-- The inbox, and work that one replica does for all ------------------------------------------------------------------

-- What Central EGA has been told is in the inbox.
CREATE TABLE inbox_entries (
    inbox_path text PRIMARY KEY,
    version    text NOT NULL,
    identity   text,
    sha256     text NOT NULL,
    cleared    boolean NOT NULL DEFAULT false  -- the node is removing it, which Central EGA is not to be told
);

CREATE TABLE leases (
    name    text PRIMARY KEY,
    token   uuid NOT NULL,
    expires timestamptz NOT NULL
);
