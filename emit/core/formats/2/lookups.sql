-- A row for each way in which a view's pages look rows up in a source. columns are the leading ones of the index that was compiled for.
CREATE TABLE trellis.lookup (
  view integer,
  source name,
  columns name[],
  PRIMARY KEY (view, source, columns),
  FOREIGN KEY (view, source) REFERENCES trellis.source ON DELETE CASCADE
);

ALTER TYPE trellis.batch
  ADD ATTRIBUTE cleared name[],             -- the sources whose cells it takes away before it applies its changes
  ADD ATTRIBUTE share double precision;     -- how much of the staged rows it is
