package interleave

import "testing"

const (
	sumsSchema = "CREATE TABLE t (g int, x int); INSERT INTO t VALUES (1, 1);"
	sumsView   = "CREATE VIEW v AS SELECT g, sum(x) AS s FROM t GROUP BY g;"
)

func TestLocksNeedARight(t *testing.T) {
	t.Parallel()
	s := bare(t, sumsSchema, sumsView)
	play(t, "installs_take_turns", func(t *testing.T) {
		s.first.run(t, "BEGIN; SELECT trellis.queue_install()")
		s.second.start("SELECT trellis.try_queue_install()").expect(t, "f")
		other := s.beside(t, s.first, s.second, "SELECT trellis.queue_install()", "install_queue")
		s.first.run(t, "COMMIT")
		other.wait(t)
	})
	play(t, "pages_take_no_advisory_lock", func(t *testing.T) {
		s.setWorkers(t, 2)
		s.seal(t, "INSERT INTO t VALUES (1, 2)")
		s.first.start("BEGIN;"+page).expect(t, "advanced")
		pausing := s.beside(t, s.first, s.second, "CALL trellis.pause('v')", lockRow)
		s.expect(t, "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()", "0")
		s.first.run(t, "COMMIT")
		pausing.wait(t)
	})
}

func TestEditsBesideBuilds(t *testing.T) {
	t.Parallel()
	s := bare(t, sumsSchema, sumsView)
	// A build that held the source while it waited for the target would deadlock this.
	play(t, "truncate", func(t *testing.T) {
		s.exec(t, unbuild)
		s.user.run(t, "BEGIN; TRUNCATE v")
		s.beside(t, s.user, s.first, page, nothing).expect(t, "busy")
		s.user.run(t, "TRUNCATE t; INSERT INTO t VALUES (2, 2); COMMIT")
		s.drain(t)
		s.Check(t)
	})
	play(t, "commits_after_the_build", func(t *testing.T) {
		s.user.run(t, "BEGIN; SET LOCAL trellis.maintaining = on; INSERT INTO v VALUES (9, 9)")
		s.exec(t, "SET LOCAL trellis.maintaining = on; DELETE FROM v")
		s.drain(t)
		s.user.run(t, "COMMIT")
		s.drain(t)
		s.Check(t)
	})
}

// Both audits write the shortcut of the view that reads both tables.
func TestAuditsOfTwoSourcesTakeTurns(t *testing.T) {
	t.Parallel()
	s := bare(t, sumsSchema+"CREATE TABLE u (g int);", sumsView+`
		CREATE VIEW w AS SELECT g, count(*) FROM u GROUP BY g;
		CREATE VIEW joined AS SELECT g, sum(x) FROM t JOIN u USING (g) GROUP BY g;`)
	s.exec(t, "ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE u DISABLE TRIGGER USER")
	s.first.start("BEGIN;"+page).expect(t, "audited")
	other := s.second.start("SELECT trellis.step(id) FROM trellis.view WHERE target = 'w'::regclass")
	if !blocks(t, s.control, s.first, other) {
		t.Fatal("the second audit did not wait for the first")
	}
	s.first.run(t, "COMMIT")
	other.expect(t, "audited")
	s.drain(t)
	s.Check(t)
}
