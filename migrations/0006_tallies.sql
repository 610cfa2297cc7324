-- How many files there are of each kind, as sums, since counting a million rows takes seconds. A change adds rows and
-- updates none, so no transaction waits for another. The janitor adds them up from time to time.
CREATE TABLE tallies (
    state       file_state NOT NULL,
    backup_copy copy_condition,
    files       bigint NOT NULL
);

ALTER TABLE tallies REPLICA IDENTITY FULL;  -- or logical replication would refuse the janitor's DELETE

CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    IF (NEW.state, NEW.backup_copy) IS DISTINCT FROM (OLD.state, OLD.backup_copy) THEN
        INSERT INTO tallies
        SELECT * FROM (VALUES (OLD.state, OLD.backup_copy, -1), (NEW.state, NEW.backup_copy, 1)) AS change (state)
        WHERE state IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;

-- This holds up changes to files until the commit, so the count that follows misses none.
CREATE TRIGGER tally AFTER INSERT OR DELETE OR UPDATE OF state, backup_copy ON files
    FOR EACH ROW EXECUTE FUNCTION tally();

INSERT INTO tallies SELECT state, backup_copy, count(*) FROM files GROUP BY state, backup_copy;
