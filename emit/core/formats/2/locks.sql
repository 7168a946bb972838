-- Installs take turns by locking this. Unlike an advisory lock that needs a right, and
-- unlike a table a view is of no interest to VACUUM, a dump or a publication.
CREATE VIEW trellis.install_queue AS SELECT;
