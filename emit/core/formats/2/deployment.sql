-- What installs keep about a view.

ALTER TABLE trellis.view
  ADD state_fingerprint text,                     -- of what its hidden tables hold; a version with the same one keeps them
  ADD superseded text[] NOT NULL DEFAULT '{}',    -- the fingerprints of the versions that this one has replaced
  ADD live boolean NOT NULL DEFAULT false,        -- whether it was declared live; target is then NAME_stored
  ADD live_view regclass;                         -- the plain view that has a live view's name

-- The name under which a view's SQL looked for the table, with its schema.
ALTER TABLE trellis.source ADD declared text;
UPDATE trellis.source AS s SET declared = (pg_identify_object('pg_class'::regclass, c.relation, 0)).identity
FROM trellis.capture AS c WHERE c.stem = s.stem;
