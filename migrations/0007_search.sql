-- For finding a file by a part of its path.
CREATE EXTENSION IF NOT EXISTS pg_trgm;
CREATE INDEX files_by_part_of_path ON files USING gin (inbox_path gin_trgm_ops);
