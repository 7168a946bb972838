-- The guard that keeps other writers off a target.

CREATE OR REPLACE FUNCTION trellis.refuse_edit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
  RAISE object_not_in_prerequisite_state USING
    MESSAGE = pg_catalog.format('%s is a maintained view and cannot be written to', TG_RELID::pg_catalog.regclass),
    HINT = 'Write to the tables that it reads.';
END $$;

-- Whether a relation is a target that an install made.
CREATE OR REPLACE FUNCTION trellis.is_target(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgfoid = 'trellis.refuse_edit()'::regprocedure);
