-- A transaction that takes a view's lock row learns its permit, by which the guard on the target knows maintenance.
ALTER TABLE trellis.lock_row ADD permit uuid NOT NULL DEFAULT gen_random_uuid();

-- A row per guarded table, with the state of the guard's triggers as we left them.
CREATE TABLE trellis.guard (
  relation regclass PRIMARY KEY,
  triggers text NOT NULL
);

-- A row per transaction that has written a guarded table without a permit, until the audit has answered it with a build.
CREATE TABLE trellis.edit (
  relation regclass,
  xid xid8 DEFAULT pg_current_xact_id(),
  PRIMARY KEY (relation, xid)
);
