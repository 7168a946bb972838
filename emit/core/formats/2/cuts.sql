-- A snapshot to which a view and the views under it are being brought. There is a row for that view, the
-- top, and for each view under it that had changes to apply. The top deletes them all when it gets there.
CREATE TABLE trellis.cut (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  top integer REFERENCES trellis.view ON DELETE CASCADE,
  depth integer NOT NULL,                   -- how far under the top the view is
  snapshot pg_snapshot NOT NULL,
  made_at timestamptz NOT NULL,
  reached pg_snapshot,                      -- sees the page that brought the view here, and no later one
  PRIMARY KEY (view, top)
);

-- If the last page went to a cut, its snapshot. drained then also sees the later pages that brought the views below to it.
ALTER TABLE trellis.progress ADD shown pg_snapshot;
